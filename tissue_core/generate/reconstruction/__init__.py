"""Stochastic reconstruction: optimising a point pattern until its statistics match the exemplar's.

`targets` measures the exemplar. `schedule` then alternates between `position_optimiser`, which moves cells,
and `label_optimiser`, which swaps their types.
"""
