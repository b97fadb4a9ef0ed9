"""PatchMatch with rotation and reflection: for each site, the patch that best matches its neighbours.

Each site in turn subtracts its vote from the output, reads what the remaining votes predict there, and
selects the candidate patch of least cost. Lengths are in pixels of the pyramid level.

References
----------
Barnes, Shechtman, Finkelstein and Goldman (2009). PatchMatch: a randomized correspondence algorithm for
structural image editing. ACM Transactions on Graphics 28(3).
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.vectors import (
    Axes,
    Vector,
    add_scaled,
    dot,
    get_axes,
    get_vector,
    multiply,
    rotate,
    scale,
    set_axes,
    set_vector,
    transpose,
)

from .patch_index import (
    SCAN_LENGTH,
    KeyBuffers,
    PatchIndex,
    UsageBins,
    compute_similarities,
    locate_usage_bin,
)
from .patch_keys import compute_key
from .patch_lattice import NO_SITE, SiteLattice
from .patch_shapes import PatchShape
from .patches import (
    CHANNEL_WEIGHTS,
    CONTENT_RMS,
    PatchBuffers,
    PatchTransform,
    PatchTransforms,
    TrainingImage,
    VoteAccumulator,
    add_vote,
    apply_transform,
    get_transform,
    read_patch,
    read_target_patch,
)

# A site's trials, in order: its current patch, index scans, random perturbations, and propagation.
CURRENT_PATCH_TRIAL = -1
SCAN_COUNT = 4  # each yields one candidate; the first is near the initial patch, the others are random
PERTURBATION_COUNT = 10
FIRST_PROPAGATION_TRIAL = SCAN_COUNT + PERTURBATION_COUNT
MAX_PERTURBATION = 1.5  # the spacing of indexed patches, so perturbations reach the positions between them

# Two patches are coherent if one continues the other, to within a tolerance in position and angle.
DUPLICATE_TOLERANCE = 1e-3  # both have the same transform, so propagating it gains nothing
COHERENCE_TOLERANCE = 1.0  # no seam is visible
COHERENT_REGION_TOLERANCE = 4.0  # both still copy the same region of the exemplar
MIN_COHERENT_COSINE = 0.8

# Costs are weighted mean squared differences. A random patch costs about 2 * CONTENT_RMS**2.
ROTATION_PENALTY = 10 * CONTENT_RMS**2  # twice the cost of rotating stripes by 30 degrees
CONSTRAINT_PENALTY = 100 * CONTENT_RMS**2  # finite, so an exemplar too small for the constraints still works
RETENTION_PENALTY = 4 * CONTENT_RMS**2  # for moving retained tissue far: more than any usual mismatch
COHERENT_REGION_PENALTY = CONSTRAINT_PENALTY / 10  # per distant site that is coherent with a patch


class UsageHistogram(NamedTuple):
    """Penalties that make the output use each part of the exemplar as often as expected.

    Attributes
    ----------
    penalty : ndarray, shape (n_bins,)
        Current cost of a patch whose centre is in each bin.
    penalty_per_use : ndarray, shape (n_bins,)
    bins : UsageBins
    retention : ndarray, shape (n_bins,)
        From 0 to 1: how strongly the tissue of each bin must stay near its position.
    """

    penalty: Floats
    penalty_per_use: Floats
    bins: UsageBins
    retention: Floats


class MatchState(NamedTuple):
    """The state of the search at one pyramid level.

    Attributes
    ----------
    sites : SiteLattice
    transforms : PatchTransforms
        The current patch of each site.
    is_matched : ndarray of bool, shape (n_sites,)
        False until a site is first visited. Until then its patch has voted only as part of the prior.
    initial_entries : ndarray of int, shape (n_sites,)
        The entry of the patch index that is nearest, in sort order, to each site's initial patch.
    usage : UsageHistogram
    anisotropy : tuple
        The traceless part of the training image's normalised structure tensor.
    retention_length : float
        The displacement at which retained tissue incurs the full `RETENTION_PENALTY`.
    mismatch_weights : ndarray of float32
        From `compute_mismatch_weights`.
    seam_penalty : float
        The cost of a patch that continues none of its adjacent patches.
    """

    sites: SiteLattice
    transforms: PatchTransforms
    is_matched: Bools
    initial_entries: Ints
    usage: UsageHistogram
    anisotropy: Axes
    retention_length: float
    mismatch_weights: Floats
    seam_penalty: float


def compute_mismatch_weights(shape: PatchShape) -> Floats:
    """Return the weight of each squared difference between two patches, laid out as `PatchBuffers.target`."""
    pixel_weights = np.sqrt(shape.vote_weights)
    return np.outer(pixel_weights / pixel_weights.sum(), CHANNEL_WEIGHTS).ravel()


@compile_inline
def _compute_displacement_cost(state: MatchState, site: int, centre: Vector, usage_bin: int) -> float:
    """Return the penalty for a patch from `centre` that stays too near, or that moves retained tissue."""
    displacement = add_scaled(centre, -1.0, get_vector(state.sites.positions, site))
    squared_length = dot(displacement, displacement)
    is_too_near = squared_length < state.sites.min_displacement[site] ** 2
    retention = max(state.sites.retention[site], state.usage.retention[usage_bin])
    relative_square = min(squared_length / state.retention_length**2, 1.0)
    return float(CONSTRAINT_PENALTY * is_too_near + RETENTION_PENALTY * retention * relative_square)


@compile_inline
def _is_coherent(
    state: MatchState, transform: PatchTransform, site: int, other_site: int, tolerance: float
) -> bool:
    """Return whether the patch of `other_site` continues `transform` at `site`, to `tolerance` pixels."""
    positions, other = state.sites.positions, get_transform(state.transforms, other_site)
    site_offset = add_scaled(get_vector(positions, other_site), -1.0, get_vector(positions, site))
    error = add_scaled(apply_transform(transform, site_offset), -1.0, other.centre)
    if not (state.is_matched[other_site] and dot(error, error) < tolerance**2):
        return False
    # The trace of the relative rotation is 1 + 2 cos(angle), and that of a reflection is at most 1.
    trace = 0.0
    for axis in range(3):
        trace += dot(transform.axes[axis], other.axes[axis])
    return trace > 1 + 2 * MIN_COHERENT_COSINE


@compile_inline
def _scan_index(
    shape: PatchShape,
    index: PatchIndex,
    state: MatchState,
    site: int,
    buffers: KeyBuffers,
    target_frame: Axes,
    central_entry: int,
) -> PatchTransform:
    """Return the patch around `central_entry` whose key distance plus penalties is least."""
    entry_count = min(SCAN_LENGTH, len(index.centres))
    start = np.uint32(min(max(central_entry - entry_count // 2, 0), len(index.centres) - entry_count))
    compute_similarities(shape, index, start, entry_count, buffers)

    best_entry, best_cost, zone_weight = start, np.inf, 1 / len(shape.zone_centres)
    for offset in range(np.uint32(entry_count)):
        # |entry - key|² = |entry|² - 2 entry·key + |key|², and the last term is the same for all entries.
        entry = np.uint32(start + offset)
        key_distance = index.squared_norms[entry] - np.float32(2) * buffers.best_similarities[offset]
        usage_bin = index.usage_bins[entry]
        cost = key_distance * zone_weight + state.usage.penalty[np.uint32(usage_bin)]
        if cost < best_cost:
            cost += _compute_displacement_cost(state, site, get_vector(index.centres, int(entry)), usage_bin)
            if cost < best_cost:
                best_entry, best_cost = entry, cost
    best_mirror, best_offset = 0, np.uint32(best_entry - start)
    for mirror in range(1, len(buffers.similarities)):
        if buffers.similarities[mirror, best_offset] > buffers.similarities[best_mirror, best_offset]:
            best_mirror = mirror

    # The transform maps the target's canonical frame onto the entry's.
    (x_axis, y_axis, z_axis), signs = get_axes(index.frames, int(best_entry)), shape.mirror_signs[best_mirror]
    entry_frame = x_axis, scale(signs[1], y_axis), scale(signs[2], z_axis)
    return PatchTransform(
        get_vector(index.centres, int(best_entry)), multiply(transpose(target_frame), entry_frame)
    )


@compile_inline
def _perturb_transform(
    shape: PatchShape, transform: PatchTransform, amplitude: float, rng: np.random.Generator
) -> PatchTransform:
    """Shift `transform` by up to `amplitude` pixels, and rotate it so that a typical pixel moves as far."""

    def sample_uniform(is_used: bool) -> float:
        return 2 * rng.random() - 1 if is_used else 0.0

    is_volume = shape.dimensions == 3
    shift = sample_uniform(True), sample_uniform(True), sample_uniform(is_volume)
    angles = sample_uniform(is_volume), sample_uniform(is_volume), sample_uniform(True)
    axes = rotate(transform.axes, scale(amplitude / (0.7 * shape.radius), angles))
    return PatchTransform(add_scaled(transform.centre, amplitude, shift), axes)


@compile_inline
def _compute_rotation_cost(anisotropy: Axes, axes: Axes) -> float:
    """Return the penalty for the change that `axes` make to the tensor `anisotropy`."""
    rotated, squared_change = multiply(multiply(axes, anisotropy), transpose(axes)), 0.0
    for row in range(3):
        change = add_scaled(rotated[row], -1.0, anisotropy[row])
        squared_change += dot(change, change)
    return ROTATION_PENALTY * squared_change


@compile_inline
def _compute_cost(
    image: TrainingImage,
    shape: PatchShape,
    transform: PatchTransform,
    site: int,
    state: MatchState,
    buffers: PatchBuffers,
    best_cost: float,
) -> float:
    """Return the mismatch of a patch with `buffers.target`, plus its penalties.

    Evaluation stops early, with a lower bound, once the cost reaches `best_cost`.
    """
    usage, centre = state.usage, transform.centre
    for axis in range(shape.dimensions):
        distance_outside = max(-centre[axis], centre[axis] - usage.bins.extent[axis])
        if not distance_outside < shape.margin[axis] - shape.radius - 1:  # it would be read out of bounds
            return np.inf

    cost, usage_bin = (
        _compute_rotation_cost(state.anisotropy, transform.axes),
        locate_usage_bin(usage.bins, centre),
    )
    cost += usage.penalty[usage_bin] + _compute_displacement_cost(state, site, centre, usage_bin)
    if state.seam_penalty > 0 and cost < best_cost:
        adjacent_sites = state.sites.adjacent_sites[site]
        for other_site in adjacent_sites:
            is_seam = other_site != NO_SITE and not _is_coherent(
                state, transform, site, other_site, COHERENCE_TOLERANCE
            )
            cost += state.seam_penalty / len(adjacent_sites) * is_seam
    if cost >= best_cost:
        return float(cost)

    read_patch(image, shape, transform, buffers)
    mismatch = np.float32(0)
    for element in range(len(buffers.target)):
        mismatch += (
            state.mismatch_weights[element]
            * (np.float32(buffers.values[element]) - buffers.target[element]) ** 2
        )
    cost += mismatch
    if cost < best_cost:
        region_penalty = COHERENT_REGION_PENALTY * (1 - state.sites.retention[site])
        for other_site in state.sites.distant_sites[site]:
            cost += region_penalty * (
                other_site != NO_SITE
                and _is_coherent(state, transform, site, other_site, COHERENT_REGION_TOLERANCE)
            )
    return float(cost)


@compile_kernel
def run_sweep(
    image: TrainingImage,
    shape: PatchShape,
    index: PatchIndex,
    votes: VoteAccumulator,
    state: MatchState,
    site_order: Ints,
    buffers: tuple[PatchBuffers, KeyBuffers],
    rng: np.random.Generator,
) -> None:
    """Visit sites once each, and replace each site's patch by the best of its candidates.

    A site whose patch is coherent with those of all its adjacent sites is skipped.

    Parameters
    ----------
    image : TrainingImage
    shape : PatchShape
    index : PatchIndex
        Of `image`.
    votes : VoteAccumulator
        Updated in place.
    state : MatchState
        Its `transforms`, `is_matched` and `usage.penalty` are updated in place.
    site_order : ndarray of int, shape (n_visits,)
        Indices of the sites to visit.
    buffers : tuple
        Scratch arrays of this thread.
    rng : numpy.random.Generator
    """
    image, shape, index, votes, state, buffers = borrow_arrays((image, shape, index, votes, state, buffers))
    sites, transforms, is_matched, initial_entries, usage = state[:5]
    patch_buffers, key_buffers = buffers
    for site in site_order:
        position, adjacent_sites = get_vector(sites.positions, site), sites.adjacent_sites[site]
        best = get_transform(transforms, site)
        is_seamless = is_matched[site]
        for other_site in adjacent_sites:
            is_seamless = is_seamless and (
                other_site == NO_SITE or _is_coherent(state, best, site, other_site, COHERENCE_TOLERANCE)
            )
        if is_seamless:
            continue

        # Remove the current patch, so that the target depends on the other sites only.
        if is_matched[site]:
            read_patch(image, shape, best, patch_buffers)
            add_vote(shape, votes, site, patch_buffers, -1.0)
        usage_bin = locate_usage_bin(usage.bins, best.centre)
        usage.penalty[usage_bin] -= usage.penalty_per_use[usage_bin]
        read_target_patch(votes, site, patch_buffers)
        target_frame = compute_key(shape, patch_buffers.target, key_buffers.key)

        # All trials share one loop, so that the cost function is inlined only once.
        best_cost = np.inf
        for trial in range(CURRENT_PATCH_TRIAL, FIRST_PROPAGATION_TRIAL + len(adjacent_sites)):
            candidate = best
            if 0 <= trial < SCAN_COUNT:
                entry = initial_entries[site] if trial == 0 else int(rng.random() * len(index.centres))
                candidate = _scan_index(shape, index, state, site, key_buffers, target_frame, entry)
            elif SCAN_COUNT <= trial < FIRST_PROPAGATION_TRIAL:
                amplitude = MAX_PERTURBATION * (1 - 0.8 * (trial - SCAN_COUNT) / PERTURBATION_COUNT)
                candidate = _perturb_transform(shape, best, amplitude, rng)
            elif trial >= 0:
                other_site = adjacent_sites[trial - FIRST_PROPAGATION_TRIAL]
                if other_site == NO_SITE or not is_matched[other_site]:
                    continue
                other = get_transform(transforms, other_site)
                offset = add_scaled(position, -1.0, get_vector(sites.positions, other_site))
                candidate = PatchTransform(apply_transform(other, offset), other.axes)
                if _is_coherent(state, best, site, other_site, DUPLICATE_TOLERANCE):
                    continue
            cost = _compute_cost(image, shape, candidate, site, state, patch_buffers, best_cost)
            if cost < best_cost:
                best, best_cost = candidate, cost

        set_vector(transforms.centre, site, best.centre)
        set_axes(transforms.axes, site, best.axes)
        is_matched[site] = True
        usage_bin = locate_usage_bin(usage.bins, best.centre)
        usage.penalty[usage_bin] += usage.penalty_per_use[usage_bin]
        read_patch(image, shape, best, patch_buffers)
        add_vote(shape, votes, site, patch_buffers, 1.0)
