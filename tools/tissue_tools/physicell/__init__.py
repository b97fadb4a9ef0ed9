"""PhysiCell: initial conditions, runs and their outcomes."""
