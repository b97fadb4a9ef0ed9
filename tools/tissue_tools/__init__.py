"""The tools, and the files that they read and write. `api` exports each tool as a function."""

from importlib.metadata import version

PACKAGE_VERSION = version("tissue-replicates")
