"""The inputs of a comparison: models, ensembles, tables and exports."""
