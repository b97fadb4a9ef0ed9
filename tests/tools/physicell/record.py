"""Write recorded.tar.xz: `uv run tests/tools/physicell/record.py PHYSICELL_PROGRAM`.

The archive contains an export, and the output files of PhysiCell 1.14.2's template project that are read.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

from tissue_tools import api

ARCHIVE_PATH = Path(__file__).parent / "recorded.tar.xz"
MODEL_DIRECTORY = Path(__file__).parents[3] / "docs" / "experiment"


def create_export(directory):
    """Export four replicates, four without T cells and the source, with a snapshot every 90 minutes."""
    workspace = api.Workspace(directory, base=directory)
    settings = (MODEL_DIRECTORY / "killing.xml").read_text()
    (directory / "killing.xml").write_text(settings.replace('"min">30</interval>', '"min">90</interval>'))
    (directory / "rules.csv").write_bytes((MODEL_DIRECTORY / "rules.csv").read_bytes())
    reading = api.ReadOptions(mask="300,300,440,440", type_map={"* T": "T", "Treg": "T"})
    model_id = api.fit_density_model(workspace, "example", seed=1, reading=reading).model_id
    baseline_id, depleted_id = (
        api.generate_replicates(workspace, model_id, n=4, seed=1, options=options).ensemble_id
        for options in (
            api.GenerateOptions(variation=0),
            api.GenerateOptions(variation=0, type_counts={"T": 0}),
        )
    )
    options = api.ExportOptions(
        settings_xml="killing.xml",
        type_map={"Tumor": "tumour", "T": "CD8", "*": "other"},
        arms=[depleted_id],
        include_source=True,
    )
    return workspace, Path(api.export_replicates(workspace, baseline_id, options=options).directory)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace, directory = create_export(Path(temporary_directory))
        assert api.simulate(workspace, directory, physicell=sys.argv[1]).complete
        paths = [path for pattern in ("*.json", "*.xml", "*_cells.mat") for path in directory.rglob(pattern)]
        paths += [path for path in directory.rglob("*.csv") if "parsed" not in path.name]
        with tarfile.open(ARCHIVE_PATH, "w:xz", preset=9) as archive:
            for path in sorted(paths):
                archive.add(path, path.relative_to(directory))


if __name__ == "__main__":
    main()
