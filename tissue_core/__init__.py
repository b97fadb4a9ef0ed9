"""The numerical core: arrays in, immutable values out, and no file access. Every length is in µm."""
