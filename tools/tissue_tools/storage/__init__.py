"""File schemas, migrations and stores of models and ensembles."""
