"""Initial conditions for PhysiCell 1.14.2 and 1.15.0.

PhysiCell skips a cell of unknown type, freezes or deletes one outside the domain, and still exits with
status 0. This package ensures that every exported cell is loaded, with its position and volume.
`run_writer` is the entry point.
"""
