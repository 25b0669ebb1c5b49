"""What kernels are handed: arrays, the query, the index, the dials, and working space."""

from typing import Annotated, NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import (
    F32_1D,
    F32_2D,
    F32_3D,
    F64_1D,
    F64_2D,
    I8_4D,
    I16_1D,
    I16_2D,
    I16_3D,
    I32_2D,
    I32_3D,
    I64_1D,
    I64_2D,
    U8_1D,
    U8_2D,
    U32_1D,
    U32_2D,
)

LANES = 32  # query tokens in a block
WORD = 4  # dimensions in a word, and in a PQ subspace
CODES = 256  # in each subspace
ONE = 16000  # the largest possible score in an int16 lane, leaving room for rounding
LENGTH_BITS = 8  # a token's tag is centroid << 8 | residual length
DOCUMENT_BITS = 16  # a posting is the centroid's bits below its bucket << 16 | document
MAX_BEAM = 1024
LOW_HALF = 0xFFFFFFFF
FUTILE, SKEWED, NARROW = 1 << 62, 3 << 60, 1 << 61  # `shortlist` returns these, or a count
CACHE_LINE = 64
ONE_CHUNK = 62  # the shift of an array that is not split

# A segment's arrays, by address. Documents are numbered across segments from `first_document`.
SEGMENT = np.dtype(
    [
        ("first_document", np.int64),  # a multiple of 32
        ("documents", np.int64),
        ("rows", np.int64),  # -> int64 [documents]
        ("places", np.int64),  # -> int32 [documents, 4]: chunk, tags at, codes at, tokens
        ("chunks", np.int64),  # -> int64 [chunk_count], zero until a chunk is verified
        ("chunk_count", np.int64),
        ("buckets", np.int64),  # -> uint32 [bucket_count + 1], starts in the postings
        ("bucket_count", np.int64),
        ("bucket_shift", np.int64),  # a centroid's bucket is its number >> this
        ("postings", np.int64),  # -> int64 [*], the chunks of uint32 [posting_count]
        ("posting_count", np.int64),
        ("posting_shift", np.int64),
        ("first_side", np.int64),  # where this segment's rows start in the side table
        ("side_count", np.int64),
    ]
)


class Paged(NamedTuple):
    """`length` records of `stride` bytes, 2**shift of them at each address.

    It keeps no memory alive: whoever makes one also holds what it points to.
    """

    addresses: I64_1D  # [chunks]
    shift: int
    stride: int
    length: int


def paged(array: np.ndarray) -> Paged:
    """The rows of a contiguous array [records, ...] as one chunk."""
    stride = array.itemsize * int(np.prod(array.shape[1:]))
    return Paged(np.array([array.ctypes.data], np.int64), ONE_CHUNK, stride, len(array))


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, since lanes that straddle two cost two loads."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    backing = np.zeros(size + CACHE_LINE, np.uint8)
    start = -backing.ctypes.data % CACHE_LINE
    return backing[start : start + size].view(dtype).reshape(shape)


class Query(NamedTuple):
    columns: F32_3D  # [blocks, width, 32]
    blocks: I32_3D  # [blocks, width / 4 + 2, 32]
    norms: F32_2D  # [blocks, 32], zero in unused lanes
    tokens: I64_1D  # [blocks * 32], counting up
    picks: I32_2D  # [blocks, 32], the best vectors of the document last scored
    vector: F32_1D  # [width], working space


def empty_query(blocks: int, width: int) -> Query:
    return Query(
        aligned_zeros((blocks, width, LANES), np.float32),
        aligned_zeros((blocks, width // WORD + 2, LANES), np.int32),
        aligned_zeros((blocks, LANES), np.float32),
        np.arange(blocks * LANES, dtype=np.int64),
        aligned_zeros((blocks, LANES), np.int32),
        aligned_zeros((width,), np.float32),
    )


class Targets(NamedTuple):
    """8-bit vectors in consecutive groups, to which other vectors are assigned."""

    stored: Paged  # uint8 [targets, width]
    scales: F32_1D  # [targets]
    penalties: F32_1D  # [targets], half the squared norms
    starts: I64_1D  # [groups + 1]


class Centroids(NamedTuple):
    """Numbered from 0: the trained centroids, then the side table. All are centred."""

    vectors: Paged  # uint8 [trained, width]
    scales: F32_1D  # [trained]
    side_vectors: Paged  # uint8 [side, width]
    side_scales: F32_1D  # [side]
    neighbours: Paged  # uint32 [trained, degree]
    entry_points: U32_1D  # [*], where the walk starts
    largest_norm: float


class Index(NamedTuple):
    """One generation and the segments under it."""

    centroids: Centroids
    radii: F32_1D  # [trained], the mean length of each centroid's residuals
    usual_radius: float  # one that few exceed
    codebook: Paged
    longest_code: float
    length_step: float  # a residual's length per unit of its tag's low byte
    segments: Annotated[np.ndarray, SEGMENT, 1]
    documents: int  # the end of the last segment's numbers, a multiple of 32


class Dials(NamedTuple):
    depth: int  # how many hits the stopping rules protect
    probes: int  # centroids probed per query token
    beam: int  # centroids per query token whose neighbours the walk visits
    fewest: int  # candidates always looked at
    most: int  # candidates looked at, at most
    futile: int  # give up if the top still changes after this many
    reached_only: bool  # give up on coming to a document that no probe reached
    patience: float  # stop this many times further on than the top last changed
    alpha: float  # the paper's pruning of weak candidates; negative for none
    deviations: float  # how far off a centroid-only score may be before PQ is skipped
    reach: float  # how much of a residual's length may point along a query token
    fair_share: float = 0.0  # of gather's best, what a filter unrelated to the query would allow


class Scores(NamedTuple):
    """The centroids that one block of query tokens has met, each in a slot."""

    slots: np.ndarray  # int32 [centroids], -1 if not met
    met: np.ndarray  # uint32 [centroids + 1], by slot
    lanes: np.ndarray  # int16 [centroids + 4, 32], by slot
    counts: np.ndarray  # int64 [2]: slots given out, slots scored


class Scratch(NamedTuple):
    """Working space for one search at a time. The first eight have a leading axis of blocks."""

    slots: I32_2D
    met: U32_2D
    lanes: I16_3D
    counts: I64_2D
    tables: I8_4D  # [blocks, subspaces, 256, 32]
    best: I16_3D  # [blocks, MAX_BEAM, 32], each lane's top scores
    tops: I16_2D  # [blocks, 32]
    token_slots: U32_2D  # [blocks, tokens of the longest document]
    pending: U32_1D  # [centroids + 1]
    gains: U8_2D  # [centroids, 32]
    held: U8_2D  # [segment documents, 32], zero between uses
    marks: U8_1D  # [segment documents], zero between uses
    credits: I16_1D  # [documents]
    candidates: I64_1D  # [documents]
    keys: I64_1D  # [documents]
    refined: F64_1D  # [documents], by position among the candidates
    changes: I64_1D  # [documents], the positions at which the top changed
    contenders: U32_1D  # [tokens of the longest document + 1]
    heap: F64_1D  # [documents]
    rows: I64_1D  # [documents], the result
    estimates: F64_1D  # [documents], the result


class Capacity(NamedTuple):
    centroids: int
    documents: int  # a multiple of 32
    longest: int


def empty_scratch(blocks: int, width: int, capacity: Capacity) -> Scratch:
    centroids, documents, longest = capacity
    in_segment = min(documents, 1 << DOCUMENT_BITS)
    return Scratch(
        slots=np.full((blocks, centroids), -1, np.int32),
        met=np.zeros((blocks, centroids + 1), np.uint32),
        lanes=aligned_zeros((blocks, centroids + 4, LANES), np.int16),
        counts=np.zeros((blocks, 2), np.int64),
        tables=aligned_zeros((blocks, width // WORD, CODES, LANES), np.int8),
        best=aligned_zeros((blocks, MAX_BEAM, LANES), np.int16),
        tops=aligned_zeros((blocks, LANES), np.int16),
        token_slots=np.zeros((blocks, longest), np.uint32),
        pending=np.zeros(centroids + 1, np.uint32),
        gains=aligned_zeros((centroids, LANES), np.uint8),
        held=aligned_zeros((in_segment, LANES), np.uint8),
        marks=aligned_zeros((in_segment,), np.uint8),
        credits=aligned_zeros((documents,), np.int16),
        candidates=np.zeros(documents, np.int64),
        keys=np.zeros(documents, np.int64),
        refined=np.zeros(documents, np.float64),
        changes=np.zeros(documents, np.int64),
        contenders=np.zeros(longest + 1, np.uint32),
        heap=np.zeros(documents, np.float64),
        rows=np.zeros(documents, np.int64),
        estimates=np.zeros(documents, np.float64),
    )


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
