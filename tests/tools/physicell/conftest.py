import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recorded_export(tmp_path_factory):
    """An export with real PhysiCell output, from record.py. Its source has 60 tumour, 12 CD8 and 21 other."""
    directory = tmp_path_factory.mktemp("recorded")
    with tarfile.open(Path(__file__).parent / "recorded.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture
def export(recorded_export, tmp_path):
    """The directory of a writable copy of `recorded_export`, with a space in its name."""
    return Path(shutil.copytree(recorded_export, tmp_path / "my runs"))
