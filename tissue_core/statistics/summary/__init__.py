"""Summary statistics of one tissue, used by generation, validation and inference."""
