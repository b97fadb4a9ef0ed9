"""Goodness of fit of replicates to their source.

`comparison.compare` is the entry point. Its steps are:

1. `views` and `virtual_sections` decide how to observe the tissues alike: whole, in slabs, or in sections.
2. `block_statistics` indexes a tissue and partitions the source into spatial blocks.
3. `statistic_groups` lists what is measured, by the functions of `point_statistics`, `morphology` and
   `anatomy`.
4. `reference` measures the source and scores one replicate, and `accumulation` does so for a stream of them.
5. `z_scores` expresses the differences in standard errors of the source, and `type_fractions` those of the
   counts in standard errors of both sides.
6. `assessment` applies the rules of `acceptance`, and `messages` writes the verdict and the notes.
"""
