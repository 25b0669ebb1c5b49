"""Finding a document's codes and copy in its slab."""

from typing import Any, NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import I64_1D, I64_2D
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import APART, LENGTH_BITS, SLABS, Paged
from tachiomdb.kernels.simd.lanes import int64
from tachiomdb.kernels.simd.memory import ask_for, ask_for_record, natural, view
from tachiomdb.kernels.simd.ranking import last_at_most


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
    low, left = 0, len(slabs)
    while left > 1:
        half = left >> 1
        low += half * (slabs[natural(low + half)].first_document <= document)  # without a branch
        left -= half
    return slabs[natural(low)]


@inline
def row_of(slab: Any, document: int) -> int:
    rows, position = view(slab.rows, slab.documents, np.int64), document - slab.first_document
    if rows[natural(len(rows) - 1)] - rows[0] == len(rows) - 1:  # as is usual: spare a cache miss
        return rows[0] + position
    return rows[natural(position)]


@loop
def locate_codes(slab: Any, document: int) -> Place:
    places = view(slab.places, 4 * slab.documents, np.int32)
    at, tags, codes = 4 * (document - slab.first_document), int64(0), slab.whole_mean
    if slab.chunk_count:
        chunk = view(slab.chunks, slab.chunk_count, np.int64)[places[at]]
        tags, codes = (chunk + places[at + 1], chunk + places[at + 2]) if chunk else (0, 0)
    return Place(int64(0), codes, tags, int64(places[at + 3]), slab.first_side)


@inline
def locate_document(slabs: np.ndarray, document: int) -> Place:
    """Its codes, among slabs SLAB [*]."""
    return locate_codes(slab_of(slabs, document), document)


@inline
def ask_for_codes(slab: Any, document: int, missing: np.ndarray) -> None:
    if slab.chunk_count:
        places = view(slab.places, 4 * slab.documents, np.int32)
        ask_for(slab.chunks, int64(places[natural(4 * (document - slab.first_document))]), missing)


@inline
def topic_of(slab: Any, document: int, subspaces: int, missing: np.ndarray) -> int:
    """The address of a document's topic, or zero if its slab has none or it is missing."""
    if not slab.topics_per_chunk:
        return int64(0)
    position = document - slab.first_document
    chunk = int64(natural(position) // natural(slab.topics_per_chunk))
    if not ask_for(slab.topics, chunk, missing):
        return int64(0)
    start = view(slab.topics + 8 * chunk, 1, np.int64)[0]
    return start + (position - chunk * slab.topics_per_chunk) * (subspaces + 1)


@inline
def centroid_in(place: Place, tag: int, trained: int) -> int:
    """The number of a tag's centroid, among the trained ones and then the whole side table."""
    centroid = tag >> LENGTH_BITS
    if place.first_side == 0:  # as is usual, for which the compiler then makes a shorter loop
        return centroid
    return centroid + (place.first_side if centroid >= trained else 0)


@loop
def _ask_for_centroids(centroids: Paged, place: Place, missing: np.ndarray) -> None:
    tags = view(place.tags, place.tokens if place.tags else 0, np.uint32)
    for token in range(len(tags)):
        centroid = int64(tags[token]) >> LENGTH_BITS
        if centroid < centroids.length:
            ask_for_record(centroids, centroid, missing)


@inline
def _copy_address(slab: Any, position: int, missing: np.ndarray) -> int:
    if not slab.copy_chunk_count:
        return slab.common_copy
    places = view(slab.copy_places, 2 * slab.documents, np.int32)
    chunk = int64(places[2 * position])
    ask_for(slab.copy_chunks, chunk, missing)
    return view(slab.copy_chunks, slab.copy_chunk_count, np.int64)[chunk] + places[2 * position + 1]


@inline
def _position(rows: np.ndarray, row: int, guess: int) -> int:
    """Of a row among rows int64 [*], which are sorted; or -1."""
    if 0 <= guess < len(rows) and rows[guess] == row:
        return guess
    low = last_at_most(rows, row)
    return low if rows[natural(low)] == row else -1


@loop
def locate_rows(
    slabs: SLABS, centroids: Paged, rows: I64_1D, places: I64_2D, missing: I64_1D
) -> int:
    """Fill places [n, 5] for rows [n], and ask for all that decoding them needs.

    Returns how many have their copy APART.
    """
    apart, position = 0, int64(-1)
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
                ask_for_codes(slab, slab.first_document + position, missing)
                place = locate_codes(slab, slab.first_document + position)
                copy = _copy_address(slab, position, missing)
                if centroids.length:
                    _ask_for_centroids(centroids, place, missing)
        apart += copy == APART
        places[i, 0], places[i, 1], places[i, 2] = copy, place.codes, place.tags
        places[i, 3], places[i, 4] = place.tokens, place.first_side
    return apart
