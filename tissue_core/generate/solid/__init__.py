"""Volumes from one section, under the assumption that the tissue is alike in all directions.

`texture` synthesises a solid map whose planes, in every direction, look like the `section_image`. The matched
patches supply the cells (`cell_sampling`). `position_flow`, `linings` and `label_correction` then adjust
them until virtual sections have the source's statistics. `sampler` runs these steps.
"""
