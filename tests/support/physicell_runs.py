"""Writing PhysiCell runs from given cells, and parsing them as PhysiCell does: split at LF and commas."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from tissue_core.cells import Cells
from tissue_core.work import Work
from tissue_tools.export import ExportOptions
from tissue_tools.export.samples import Sample
from tissue_tools.physicell.export.run_writer import RunWriter

USER_SETTINGS_PATH = Path(__file__).parent / "user_settings.xml"


def make_random_cells(
    names=("CD8", "Stroma", "Tumor"), cell_count=240, origin=(5000.0, -3000.0), size=(1300.0, 330.0), z=None
):
    """Return uniform random cells, by default off-centre and wider than PhysiCell's default domain."""
    rng = np.random.default_rng(1)
    xy = np.round(origin + rng.random((cell_count, 2)) * size, 3)
    return Cells(xy, np.arange(cell_count) % len(names), tuple(names), rng.uniform(3, 9, cell_count), z)


def write_runs(workspace, *tissues, **options):
    """Export `tissues` as one region. Return the WriteResult, and an ExportedRun for each tissue."""
    samples = [
        Sample(f"replicate_{index:03d}", "replicate", 0, cells.type_counts, {}, lambda cells=cells: cells)
        for index, cells in enumerate(tissues)
    ]
    with workspace.create_directory("exports", "runs") as directory:
        # With the largest valid seed, the second run's seed must wrap around.
        writer = RunWriter.from_options(workspace, ExportOptions(**options), seed=2**31 - 1)
        result = writer.write(samples, directory.path, Work())
    return result, [ExportedRun(directory.path, sample.name) for sample in samples]


@dataclass
class ExportedRun:
    """The settings and the cell file of one run, parsed independently of the product's readers."""

    directory: Path
    name: str

    @property
    def xml(self):
        return ElementTree.parse(self.directory / f"{self.name}.xml").getroot()

    @property
    def data(self):
        """The bytes of the cell file that the settings name."""
        element = self.xml.find("initial_conditions/cell_positions")
        return (self.directory / f"{element.findtext('folder')}/{element.findtext('filename')}").read_bytes()

    @property
    def rows(self):
        return [line.split(b",") for line in self.data.removesuffix(b"\n").split(b"\n")[1:]]

    @property
    def xyz(self):
        return np.array([[float(field) for field in row[:3]] for row in self.rows])

    @property
    def types(self):
        return [row[3].decode() for row in self.rows]

    @property
    def radius(self):
        return np.cbrt(np.array([float(row[4]) for row in self.rows]) * 3 / (4 * np.pi))

    @property
    def definitions(self):
        return {element.get("name"): int(element.get("ID")) for element in self.xml.iter("cell_definition")}

    @property
    def domain(self):
        """The lower and upper corner, shape (2, 3)."""
        return np.array(
            [
                [float(self.xml.findtext(f"domain/{axis}_{bound}")) for axis in "xyz"]
                for bound in ("min", "max")
            ]
        )
