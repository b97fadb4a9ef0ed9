"""Requested changes to the source or its replicates: type counts, window size, contact fraction and z."""
