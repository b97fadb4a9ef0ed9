"""Grids, neighbour search, kernel density, spatial blocks, quantile matching and disc packing."""
