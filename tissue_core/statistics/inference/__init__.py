"""Hypothesis tests and power: colocalisation, groups of patients and simulation outcomes."""
