"""Execution and analysis of an export's PhysiCell runs.

`process_runner` starts and monitors the program, `runs` locates and validates a run's output, and
`provenance` identifies the program and inputs that produced it. `time_series` counts the cells over time,
`arm_comparison` tests the arms, and `messages` and `tables` format the results.
"""
