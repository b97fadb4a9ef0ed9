"""Documented input limits, all well above real use. Input past one is rejected before any computation."""

MIN_CELLS = 10
MAX_CELLS = 5_000_000
MAX_TYPES = 200
MAX_COMPARTMENTS = 8
MAX_REPLICATES = 10_000
MAX_NULLS = 9_999  # null simulations in one Monte Carlo test
MAX_WINDOW_MM2 = 2_500.0  # area of the window's bounding box; a whole microscope slide is 1,875 mm²
MAX_COORDINATE = 1e11  # µm; up to here, float64 resolves a nanometre with a safe margin
MIN_RADIUS, MAX_RADIUS = 1e-6, 1e6  # µm
