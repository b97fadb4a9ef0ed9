"""Kernels that match the discs of a periodic solid map to a section's patches, and blend the matches back."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel

from .patch_dictionary import KEY_LENGTH, LAYER_ELEMENT, LEAF_COUNT, LEAF_SIZE, SearchIndex, locate_sample
from .planes import PATCH_RADIUS, PlaneStencil
from .section_image import CHANNEL_COUNT

SCANNED_LEAF_COUNT = 2


class PeriodicMap(NamedTuple):
    """A solid map that wraps around along each axis.

    Attributes
    ----------
    values : ndarray of float32, shape (n_voxels, CHANNEL_COUNT)
        In row-major order of z, y and x.
    wrapped_offsets : tuple of 3 ndarrays of int32
        For x, y and z, what the coordinate c adds to the flat index, at the position `c + PATCH_RADIUS`.
    layer_keys : ndarray of float32, shape (n_rows, n_columns)
        The last element of the key of a disc at each x and y.
    """

    values: Floats
    wrapped_offsets: tuple[Ints, Ints, Ints]
    layer_keys: Floats


class UsagePenalties(NamedTuple):
    """The dual variables of an optimal transport, which make all parts of the section be used equally.

    Each match raises the penalties of its usage bin and its leaf. All arrays are float32.
    """

    bin_penalties: Floats  # (n_bins,)
    leaf_penalties: Floats  # (LEAF_COUNT,)
    bin_increments: Floats  # (n_bins,)
    leaf_increment: float


@compile_inline
def _locate_voxel(solid: PeriodicMap, sites: Ints, site: int, offsets: Ints, voxel: int) -> np.uint32:
    """Return the flat index of the stencil's `voxel` around `site`."""
    x_offsets, y_offsets, z_offsets = solid.wrapped_offsets
    return np.uint32(
        x_offsets[np.uint32(sites[site, 0] + offsets[voxel, 0] + PATCH_RADIUS)]
        + y_offsets[np.uint32(sites[site, 1] + offsets[voxel, 1] + PATCH_RADIUS)]
        + z_offsets[np.uint32(sites[site, 2] + offsets[voxel, 2] + PATCH_RADIUS)]
    )


@compile_inline
def _add_products(costs: Floats, key: Floats, coefficients: Floats) -> None:
    """Add `key @ coefficients` to `costs`."""
    for first_element in range(0, KEY_LENGTH, 4):
        for column in range(len(costs)):
            cost = costs[column]
            for element in range(4):
                cost += key[first_element + element] * coefficients[first_element + element, column]
            costs[column] = cost


@compile_inline
def _find_minimum(costs: Floats) -> int:
    """Return the index of the first least of `costs`."""
    least_index, least_cost = 0, costs[0]
    for index in range(1, len(costs)):
        if costs[index] < least_cost:
            least_index, least_cost = index, costs[index]
    return least_index


@compile_kernel
def match_discs(
    solid: PeriodicMap,
    sites: Ints,
    offsets: Ints,
    projection: Floats,
    key_noise: Floats,
    index: SearchIndex,
    usage: UsagePenalties,
) -> Ints:
    """Find the dictionary entry of least distance plus penalty for the disc at each site.

    Parameters
    ----------
    solid : PeriodicMap
    sites : ndarray of int32, shape (n_sites, 3)
        Voxels as x, y and z, in random order.
    offsets : ndarray of int32, shape (n_voxels, 3)
        Of a `PlaneStencil`.
    projection : ndarray of float32, shape (KEY_LENGTH - 1, n_voxels * CHANNEL_COUNT)
    key_noise : ndarray of float32, shape (n_rows, KEY_LENGTH)
        Its rows are added to the keys in turn.
    index : SearchIndex
    usage : UsagePenalties
        Updated in place.

    Returns
    -------
    ndarray of int32, shape (n_sites,)
    """
    solid, index, usage = borrow_arrays((solid, index, usage))
    entries = np.empty(len(sites), np.int32)
    patch, key = np.empty(len(offsets) * CHANNEL_COUNT, np.float32), np.empty(KEY_LENGTH, np.float32)
    leaf_costs, entry_costs = np.empty(LEAF_COUNT, np.float32), np.empty(LEAF_SIZE, np.float32)
    for site in range(len(sites)):
        for voxel in range(len(offsets)):
            flat_index = _locate_voxel(solid, sites, site, offsets, voxel)
            for channel in range(CHANNEL_COUNT):
                patch[voxel * CHANNEL_COUNT + channel] = solid.values[flat_index, channel]
        noise_row = site % len(key_noise)
        for element in range(LAYER_ELEMENT):
            total = key_noise[noise_row, element]
            for column in range(len(patch)):
                total += projection[element, column] * patch[column]
            key[element] = total
        key[LAYER_ELEMENT] = (
            solid.layer_keys[sites[site, 1], sites[site, 0]] + key_noise[noise_row, LAYER_ELEMENT]
        )

        for leaf in range(LEAF_COUNT):
            leaf_costs[leaf] = index.leaf_norms[leaf] + usage.leaf_penalties[leaf]
        _add_products(leaf_costs, key, index.leaf_coefficients)
        best_leaf, best_slot, best_cost = 0, 0, np.inf
        for _ in range(SCANNED_LEAF_COUNT):
            leaf = _find_minimum(leaf_costs)
            leaf_costs[leaf] = np.inf
            for slot in range(LEAF_SIZE):
                entry_costs[slot] = (
                    index.entry_norms[leaf, slot] + usage.bin_penalties[index.usage_bins[leaf, slot]]
                )
            _add_products(entry_costs, key, index.entry_coefficients[leaf])
            slot = _find_minimum(entry_costs)
            if entry_costs[slot] + usage.leaf_penalties[leaf] < best_cost:
                best_leaf, best_slot, best_cost = leaf, slot, entry_costs[slot] + usage.leaf_penalties[leaf]

        entries[site], usage_bin = best_leaf * LEAF_SIZE + best_slot, index.usage_bins[best_leaf, best_slot]
        usage.bin_penalties[usage_bin] += usage.bin_increments[usage_bin]
        usage.leaf_penalties[best_leaf] += usage.leaf_increment
    return entries


@compile_kernel
def add_votes(
    solid: PeriodicMap,
    sites: Ints,
    entries: Ints,
    stencil: PlaneStencil,
    samplers: Floats,
    image: Floats,
    weighted_sums: Floats,
    total_weights: Floats,
) -> None:
    """Add the patch of each of `entries` around its site to `weighted_sums`, shaped as `solid.values`."""
    solid, stencil = borrow_arrays((solid, stencil))
    for site in range(len(sites)):
        for voxel in range(len(stencil.offsets)):
            flat_index = _locate_voxel(solid, sites, site, stencil.offsets, voxel)
            row, column = locate_sample(samplers, entries[site], stencil.coordinates, voxel)
            weight = stencil.vote_weights[voxel]
            total_weights[flat_index] += weight
            for channel in range(CHANNEL_COUNT):
                weighted_sums[flat_index, channel] += weight * image[row, column, channel]
