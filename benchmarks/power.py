"""The accuracy of estimate_power, on simulated studies with known parameters.

    uv run benchmarks/power.py [--studies 400]

Each population violates the estimate's assumptions: patients' fractions are lognormal or zero-inflated,
regions vary about them, and cells are in contact in clusters. The estimate uses only a pilot. The true power
is the fraction of new studies in which the group test gives p ≤ 0.05. See group_level.py for its level.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.field_sampling import FieldCounts, SamplingError, estimate_dispersion
from tissue_core.statistics.inference.group_tests import compute_permutation_p_value
from tissue_core.statistics.inference.power import StudyDesign
from tissue_core.statistics.inference.variance_components import PatientCounts, estimate_variation

CLUSTER_SIZE = 4  # cells that all have the same contact status
CELLS_PER_MM2 = 3000  # of the source type, on average
PERMUTATION_COUNT = 999  # a tenth of the tool's, which hardly changes the rate of p ≤ 0.05
SMALL_PILOT_SIZE, LARGE_PILOT_SIZE = 21, 500  # patients
SMALL_PILOT_COUNT = 40
PILOT_FIELD_SIZE_MM, PILOT_FIELD_AREA_MM2 = 0.8, 0.64
BLOCK_COUNT = 16  # in each region, as in estimate_power
TARGET_POWER = 0.8


@dataclass(frozen=True)
class Population:
    """The parameters of a simulated study. `zero_fraction` of the patients have no contact."""

    name: str
    mean: float
    patient_cv: float
    effect: float
    region_cv: float = 0
    zero_fraction: float = 0
    pilot_field_count: int = 1
    field_count: int = 1
    field_size_mm: float = 0.8

    def sample_fields(self, rng, patient_count, field_count, field_size_mm, effect=1.0):
        """Return each field's true fraction and number of clusters; both (patient_count, field_count)."""
        patient_shape, field_shape = (patient_count, 1), (patient_count, field_count)
        patient_fractions = self.mean * effect * sample_lognormal(rng, self.patient_cv, patient_shape)
        patient_fractions *= rng.random(patient_shape) >= self.zero_fraction
        mean_cluster_count = CELLS_PER_MM2 / CLUSTER_SIZE * field_size_mm**2
        cluster_counts = 1 + rng.poisson(
            mean_cluster_count * sample_lognormal(rng, 0.4, patient_shape), field_shape
        )
        fractions = np.minimum(patient_fractions * sample_lognormal(rng, self.region_cv, field_shape), 1)
        return fractions, cluster_counts

    def estimate_design(self, rng, patient_count):
        """Return the design that estimate_power derives from a pilot, and the interval of its squared CV."""
        fractions, cluster_counts = self.sample_fields(
            rng, patient_count, self.pilot_field_count, PILOT_FIELD_SIZE_MM
        )
        # Shape (patient_count, pilot_field_count, BLOCK_COUNT).
        block_clusters = rng.multinomial(cluster_counts, np.full(BLOCK_COUNT, 1 / BLOCK_COUNT))
        block_cells = CLUSTER_SIZE * block_clusters
        block_contacts = CLUSTER_SIZE * rng.binomial(block_clusters, fractions[..., None])
        regions = map(
            FieldCounts,
            block_cells.reshape(-1, BLOCK_COUNT),
            block_contacts.reshape(-1, BLOCK_COUNT),
            strict=True,
        )
        dispersion = estimate_dispersion(list(regions))

        cell_counts, contact_counts = block_cells.sum(axis=-1), block_contacts.sum(axis=-1)
        areas = np.full(cell_counts.shape, PILOT_FIELD_AREA_MM2)
        variation = estimate_variation(
            [list(map(PatientCounts, cell_counts, contact_counts, areas, strict=True))], dispersion
        )
        # These populations have no positions to cut fields from; their sampling error scales with area.
        area_per_cell = np.mean(areas / cell_counts)
        sampling_error = SamplingError(dispersion * area_per_cell / self.field_size_mm**2 / self.field_count)
        design = StudyDesign(
            variation.mean,
            self.effect,
            variation.patient_squared_cv,
            variation.region_squared_cv or 0,
            self.field_count,
            sampling_error,
            variation.lognormal_weight,
        )
        return design, variation.patient_squared_cv_range

    def sample_group(self, rng, patient_count, effect):
        """Return the patients' measured fractions, shape (patient_count,)."""
        fractions, cluster_counts = self.sample_fields(
            rng, patient_count, self.field_count, self.field_size_mm, effect
        )
        return rng.binomial(cluster_counts, fractions).sum(axis=1) / cluster_counts.sum(axis=1)

    def simulate_power(self, rng, group_size, study_count):
        """Return the fraction of simulated studies that are significant."""
        studies = (
            [self.sample_group(rng, group_size, effect) for effect in (1, self.effect)]
            for _ in range(study_count)
        )
        p_values = np.array([compute_permutation_p_value(groups, PERMUTATION_COUNT) for groups in studies])
        return np.mean(p_values <= SIGNIFICANCE_LEVEL)


def sample_lognormal(rng, cv, shape):
    """Sample a lognormal distribution with a mean of 1 and a coefficient of variation of `cv`."""
    log_variance = np.log1p(cv**2)
    return rng.lognormal(-log_variance / 2, np.sqrt(log_variance), shape)


SIMULATED_POPULATIONS = (
    Population("patients vary little", 0.3, 0.2, 1.3),
    Population("patients vary much", 0.06, 1.0, 1.5),
    Population("a large effect", 0.06, 0.8, 3),
    Population("a fall", 0.2, 0.6, 0.5),
    Population("a quarter have none", 0.1, 0.5, 2, zero_fraction=0.25),
    Population("half have none", 0.1, 0.4, 3, zero_fraction=0.5),
    Population("small fields", 0.05, 0.3, 1.5, field_size_mm=0.2),
    Population(
        "four small fields",
        0.1,
        0.3,
        1.5,
        region_cv=0.6,
        pilot_field_count=3,
        field_count=4,
        field_size_mm=0.3,
    ),
    Population("a rare contact", 0.002, 1.5, 3),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=400)
    study_count, rng = parser.parse_args().studies, np.random.default_rng(1)
    print(
        "| Population | Effect | Patients per group | Estimated power | True power "
        f"| Group size from pilots of {SMALL_PILOT_SIZE} | Coverage |\n" + "|---" * 7 + "|"
    )
    for population in SIMULATED_POPULATIONS:
        design, _ = population.estimate_design(rng, LARGE_PILOT_SIZE)
        group_size = design.find_group_size(TARGET_POWER)
        true_power = population.simulate_power(rng, group_size, study_count)
        pilots = [population.estimate_design(rng, SMALL_PILOT_SIZE) for _ in range(SMALL_PILOT_COUNT)]
        pilot_group_sizes = [pilot_design.find_group_size(TARGET_POWER) for pilot_design, _ in pilots]
        low, median, high = np.percentile(pilot_group_sizes, [10, 50, 90])
        coverage = np.mean([lower <= design.patient_squared_cv <= upper for _, (lower, upper) in pilots])
        print(
            f"| {population.name} | {population.effect:g} | {group_size} "
            f"| {design.compute_power(group_size):.2f} | {true_power:.2f} "
            f"| {median:.0f} ({low:.0f}–{high:.0f}) | {coverage:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
