"""Finding a document's codes and copy in its slab."""

from typing import Any, NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import I64_1D, I64_2D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import APART, SLABS
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import natural, view


class Place(NamedTuple):
    """Where one document is. An address is zero until its chunk has been verified."""

    copy: int  # or APART
    codes: int  # -> uint8 [tokens, subspaces]; in a slab without codes, its `whole_mean`
    tags: int  # -> uint32 [tokens]; zero in a slab without codes
    tokens: int
    first_side: int  # where its slab's side centroids start in the side table


@inline
def place_at(places: np.ndarray, i: int) -> Place:
    """The i-th of places int64 [n, 5]."""
    own = places[natural(i)]
    return Place(own[0], own[1], own[2], own[3], own[4])


@inline
def slab_of(slabs: np.ndarray, document: int) -> Any:
    """The record of slabs SLAB [*] that holds a document number."""
    low, high = 0, len(slabs)
    while high - low > 1:
        middle = (low + high) // 2
        if slabs[middle].first_document <= document:
            low = middle
        else:
            high = middle
    return slabs[low]


@inline
def row_of(slab: Any, document: int) -> int:
    return view(slab.rows, slab.documents, np.int64)[document - slab.first_document]


@loop
def locate_codes(slab: Any, document: int) -> Place:
    places = view(slab.places, 4 * slab.documents, np.int32)
    at, tags, codes = 4 * (document - slab.first_document), int64(0), slab.whole_mean
    if slab.chunk_count:
        chunk = view(slab.chunks, slab.chunk_count, np.int64)[places[at]]
        tags, codes = (chunk + places[at + 1], chunk + places[at + 2]) if chunk else (0, 0)
    return Place(int64(0), codes, tags, int64(places[at + 3]), slab.first_side)


@inline
def _copy_address(slab: Any, position: int) -> int:
    if not slab.copy_chunk_count:
        return slab.common_copy
    places = view(slab.copy_places, 2 * slab.documents, np.int32)
    chunk = view(slab.copy_chunks, slab.copy_chunk_count, np.int64)[places[2 * position]]
    return chunk + places[2 * position + 1] if chunk else 0


@inline
def _position(rows: np.ndarray, row: int, guess: int) -> int:
    """Of a row among rows int64 [*], which are sorted; or -1."""
    if 0 <= guess < len(rows) and rows[guess] == row:
        return guess
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rows[natural(middle)] <= row else (low, middle)
    return low if rows[natural(low)] == row else -1


@loop
def locate_rows(slabs: SLABS, rows: I64_1D, places: I64_2D) -> int:
    """Fill places [n, 5] for rows [n]. Returns how many lack an address, or have it APART."""
    lacking, position = 0, int64(-1)
    for i in range(len(rows)):
        low, high = 0, len(slabs)
        while low < high:  # the first slab that ends after the row
            middle = (low + high) // 2
            low, high = (middle + 1, high) if slabs[middle].end_row <= rows[i] else (low, middle)
        place, copy = Place(int64(0), int64(0), int64(0), int64(0), int64(0)), int64(APART)
        if low < len(slabs) and slabs[low].first_row <= rows[i]:
            slab = slabs[low]
            position = _position(view(slab.rows, slab.documents, np.int64), rows[i], position + 1)
            if position >= 0:
                place = locate_codes(slab, slab.first_document + position)
                copy = _copy_address(slab, position)
        lacking += copy <= 0 or place.codes == 0
        places[i, 0], places[i, 1], places[i, 2] = copy, place.codes, place.tags
        places[i, 3], places[i, 4] = place.tokens, place.first_side
    return lacking
