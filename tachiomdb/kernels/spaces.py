"""Working space, since kernels allocate nothing. Each stage of a search has its own."""

from typing import NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import (
    F32_1D,
    F32_2D,
    F64_1D,
    F64_2D,
    I8_4D,
    I16_1D,
    I16_2D,
    I16_3D,
    I32_1D,
    I32_2D,
    I32_3D,
    I64_1D,
    I64_2D,
    U8_1D,
    U8_2D,
    U32_1D,
    U32_2D,
)
from tachiomdb.kernels.layout import (
    CODES,
    DOCUMENT_BITS,
    LANES,
    MAX_BEAM,
    WORD,
    aligned_zeros,
    paged,
)


class Scores(NamedTuple):
    """The centroids that one block of query tokens has met, each in a slot."""

    slots: np.ndarray  # int32 [centroids], -1 if not met
    met: np.ndarray  # uint32 [centroids + 1], by slot
    lanes: np.ndarray  # int16 [centroids + 4, 32], by slot
    counts: np.ndarray  # int64 [2]: slots given out, slots scored


class WalkSpace(NamedTuple):
    """The `Scores` of every block of the query, and the walk's own state."""

    slots: I32_2D
    met: U32_2D
    lanes: I16_3D
    counts: I64_2D
    best: I16_3D  # [blocks, MAX_BEAM, 32], each lane's top scores
    pending: U32_1D  # [centroids + 1], slots whose neighbours are still to be visited


class GatherSpace(NamedTuple):
    probed: U32_1D  # [centroids]
    gains: U8_2D  # [centroids, 32], by position in `probed`
    held: U8_2D  # [segment documents, 32], each lane's best gain; zero between uses
    marks: U8_1D  # [segment documents], zero between uses
    credits: I16_1D  # [documents], the result
    candidates: I64_1D  # [documents], handed out best first


class RefineSpace(NamedTuple):
    """For one document at a time."""

    tables: I8_4D  # [blocks, subspaces, 256, 32]
    tops: I16_2D  # [blocks, 32], its best centroid scores
    token_slots: U32_2D  # [blocks, tokens of the longest document]
    contenders: U32_1D  # [tokens of the longest document + 1]


class ShortlistSpace(NamedTuple):
    keys: I64_1D  # [documents], to sort the refined candidates by
    refined: F64_1D  # [documents], by position among the candidates
    changes: I64_1D  # [documents], the positions at which the top changed
    heap: F64_1D  # [documents]
    rows: I64_1D  # [documents], the result
    estimates: F64_1D  # [documents], the result


class DecodeSpace(NamedTuple):
    """For one vector at a time. Lengths other than the first leave room for whole lanes."""

    vector: F32_1D  # [width], the result
    padded_vector: F32_1D  # [width], the same memory
    steps: I16_1D  # [width], the vector in steps of its grid
    predicted: I16_1D  # [width], likewise
    centroid: U8_1D  # [width]
    codes: I32_1D  # [width], the differences without a sign
    ones: I16_1D  # [1 + width]: -1, then where each code's high part ends
    code_words: I32_1D  # [subspaces]
    starts: I64_1D  # [tokens of the longest document], the address of each one's bytes


class ScreenSpace(NamedTuple):
    """For one document and one block of the query at a time. Scores are in lane units."""

    units: F32_1D  # [2]: lane units per unit of score, and per unit of the PQ table
    mean_scores: F32_2D  # [blocks, 32], of the mean that all centroids lack
    estimates: F32_2D  # [tokens of the longest document, 32]
    margins: F32_1D  # [tokens], how far off those may be, per unit of a query token's length


class Scratch(NamedTuple):
    """For one search at a time."""

    walk: WalkSpace
    gather: GatherSpace
    refine: RefineSpace
    shortlist: ShortlistSpace
    screen: ScreenSpace
    decode: DecodeSpace


class Capacity(NamedTuple):
    centroids: int
    documents: int  # a multiple of 32
    longest: int


def empty_walk(blocks: int, centroids: int) -> WalkSpace:
    return WalkSpace(
        slots=np.full((blocks, centroids), -1, np.int32),
        met=np.zeros((blocks, centroids + 1), np.uint32),
        lanes=aligned_zeros((blocks, centroids + 4, LANES), np.int16),
        counts=np.zeros((blocks, 2), np.int64),
        best=aligned_zeros((blocks, MAX_BEAM, LANES), np.int16),
        pending=np.zeros(centroids + 1, np.uint32),
    )


def empty_decoding(width: int, longest: int) -> DecodeSpace:
    padded = -(-width // LANES) * LANES
    ones = aligned_zeros(
        (3 * padded + 16 * LANES,), np.int16
    )  # the most that a vector's bytes hold
    ones[0], vector = -1, aligned_zeros((padded,), np.float32)
    return DecodeSpace(
        vector=vector[:width],
        padded_vector=vector,
        predicted=aligned_zeros((padded,), np.int16),
        centroid=aligned_zeros((padded,), np.uint8),
        steps=aligned_zeros((padded,), np.int16),
        codes=aligned_zeros((padded,), np.int32),
        ones=ones,
        code_words=aligned_zeros((padded // WORD,), np.int32),
        starts=np.zeros(longest + 1, np.int64),
    )


def empty_scratch(blocks: int, width: int, capacity: Capacity) -> Scratch:
    centroids, documents, longest = capacity
    in_segment = min(documents, 1 << DOCUMENT_BITS)
    gather = GatherSpace(
        probed=np.zeros(centroids, np.uint32),
        gains=aligned_zeros((centroids, LANES), np.uint8),
        held=aligned_zeros((in_segment, LANES), np.uint8),
        marks=aligned_zeros((in_segment,), np.uint8),
        credits=aligned_zeros((documents + LANES,), np.int16),
        candidates=np.zeros(documents, np.int64),
    )
    refine = RefineSpace(
        tables=aligned_zeros((blocks, width // WORD, CODES, LANES), np.int8),
        tops=aligned_zeros((blocks, LANES), np.int16),
        token_slots=np.zeros((blocks, longest), np.uint32),
        contenders=np.zeros(longest + 1, np.uint32),
    )
    shortlist = ShortlistSpace(
        keys=np.zeros(documents, np.int64),
        refined=np.zeros(documents, np.float64),
        changes=np.zeros(documents, np.int64),
        heap=np.zeros(documents, np.float64),
        rows=np.zeros(documents, np.int64),
        estimates=np.zeros(documents, np.float64),
    )
    screen = ScreenSpace(
        units=np.zeros(2, np.float32),
        mean_scores=aligned_zeros((blocks, LANES), np.float32),
        estimates=aligned_zeros((longest, LANES), np.float32),
        margins=np.zeros(longest, np.float32),
    )
    walk, decode = empty_walk(blocks, centroids), empty_decoding(width, longest)
    return Scratch(walk, gather, refine, shortlist, screen, decode)


class Fitting(NamedTuple):
    """Working space for the k-means of one group at a time."""

    jitter: F64_1D  # [vectors], random factors on how badly each is served
    needs: F64_1D  # [vectors]
    labels: I64_1D  # [vectors]
    blocks: I32_3D  # [vectors / 32, width / 4 + 2, 32]
    sums: F64_2D  # [centroids, width]
    members: I64_1D  # [centroids]
    heap: F64_1D  # [centroids]
    quantised: U8_2D  # [centroids, width]
    address: I64_1D  # [1], of `quantised`
    scales: F32_1D  # [centroids]
    penalties: F32_1D  # [centroids], half the squared norms


def empty_fitting(centroids: int, width: int, jitter: np.ndarray) -> Fitting:
    quantised = aligned_zeros((centroids, width), np.uint8)
    return Fitting(
        jitter=jitter,
        needs=np.empty(len(jitter)),
        labels=np.empty(len(jitter), np.int64),
        blocks=aligned_zeros((-(-len(jitter) // LANES), width // WORD + 2, LANES), np.int32),
        sums=np.empty((centroids, width)),
        members=np.empty(centroids, np.int64),
        heap=np.empty(centroids),
        quantised=quantised,
        address=paged(quantised).addresses,
        scales=np.empty(centroids, np.float32),
        penalties=np.empty(centroids, np.float32),
    )
