"""Fixtures for all tests."""

import os

# Set before numpy loads, as the command does: idle BLAS threads spin, and slow the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from tissue_tools.framework.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture(autouse=True)
def isolated_default_workspace(tmp_path, monkeypatch):
    """Redirect the default workspace, so that no test writes into the user's."""
    monkeypatch.setenv("TISSUE_REPLICATES_WORKSPACE", str(tmp_path / "default-workspace"))
