"""The significance level of every hypothesis test."""

SIGNIFICANCE_LEVEL = 0.05  # confidence intervals have a coverage of 1 - SIGNIFICANCE_LEVEL
