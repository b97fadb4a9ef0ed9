"""Patch-based synthesis: the initial point pattern of a replicate, made from patches of the exemplar.

`training_image` rasterises the exemplar. `pyramid` runs `patchmatch` from coarse to fine, which selects one
patch for each site of a `patch_lattice`. `point_transfer` then copies the cells of those patches.
"""
