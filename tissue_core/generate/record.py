"""The record of how closely a replicate matches its targets."""

from dataclasses import dataclass

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.sections import Sectioning
from tissue_core.statistics.summary.summary_functions import count_possible_pairs, divergence, pair_fractions
from tissue_core.window import Window
from tissue_core.work import Work

MAX_SECTION_COUNT = 10  # virtual sections in which a volume is compared with a flat source


@dataclass(frozen=True)
class Record:
    """How closely a replicate matches its targets. The metric of a stage that did not run is None.

    Attributes
    ----------
    degree_ratio : float or None
        Number of cell pairs within 20 µm, relative to the target. None if the target is 0.
    pair_divergence : float
        Mean relative error of the type-pair fractions within 20 µm.
    inside_hard_core : float
        Fraction of cells that are inside the hard core of another cell.
    composition_error : float or None
        The label annealer's composition error over 40 µm bins. It runs only without refinement.
    shape_error : float or None
        Mean distance from a neighbourhood descriptor to its target, in standard deviations between cells.
    mixing_error : float or None
        Root-mean-square residual of the type-pair counts, in standard errors for independent cells.
    """

    degree_ratio: float | None
    pair_divergence: float
    inside_hard_core: float
    composition_error: float | None = None
    shape_error: float | None = None
    mixing_error: float | None = None


class Recorder:
    """Compares the cell pairs of replicates with those of their exemplar. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
    window : Window
        Of the replicates.
    counts : ndarray of int, shape (n_types,)
        Of the replicates.
    sectioning : Sectioning or None
        For volumes from a flat exemplar, which are measured in xy sections.
    work : Work

    Attributes
    ----------
    target_pair_counts : ndarray, shape (n_types, n_types)
        Ordered pairs within 20 µm. For volumes from a flat exemplar, only their proportions are meaningful.
    """

    def __init__(
        self, exemplar: Exemplar, window: Window, counts: Ints, sectioning: Sectioning | None, work: Work
    ) -> None:
        self._window, self._sectioning, self._possible_pairs = (
            window,
            sectioning,
            count_possible_pairs(counts),
        )
        # At constant density, the fraction of pairs that are close is inversely proportional to the measure.
        measure_ratio = exemplar.grid.window.measure / (window.area if sectioning else window.measure)
        self._target_fractions = pair_fractions(exemplar.cells, work=work) * measure_ratio
        self.target_pair_counts = self._target_fractions * self._possible_pairs

    def make_record(
        self, cells: Cells, overlap_fraction: float, stage_errors: dict[str, float], work: Work
    ) -> Record:
        """Compare the pairs of `cells` with their targets, and add the metrics of the earlier stages."""
        fractions = self._measure_pair_fractions(cells, work)
        pair_count, target_pair_count = (
            (fractions * self._possible_pairs).sum(),
            self.target_pair_counts.sum(),
        )
        return Record(
            degree_ratio=float(pair_count / target_pair_count) if target_pair_count else None,
            pair_divergence=divergence(fractions, self._target_fractions),
            inside_hard_core=overlap_fraction,
            **stage_errors,
        )

    def _measure_pair_fractions(self, cells: Cells, work: Work) -> Floats:
        """Return `pair_fractions` of `cells`, or pooled over their sections."""
        if self._sectioning is None:
            return pair_fractions(cells, work=work)
        (z_min, z_max), thickness = self._window.corners[:, 2], self._sectioning.thickness
        section_count = int(np.clip((z_max - z_min) / thickness, 1, MAX_SECTION_COUNT))
        heights = z_min + (np.arange(section_count) + 0.5) / section_count * (z_max - z_min)
        sections = [self._sectioning.cut(cells, np.array([0, 0, height]), np.eye(3)) for height in heights]
        possible_pairs = [count_possible_pairs(section.counts) for section in sections]
        close_pairs = [
            pair_fractions(section, work=work) * pairs
            for section, pairs in zip(sections, possible_pairs, strict=True)
        ]
        return np.asarray(np.sum(close_pairs, axis=0) / np.maximum(np.sum(possible_pairs, axis=0), 1))
