"""What kernels are handed: arrays, the query, the index and the dials."""

from typing import Annotated, NamedTuple

import numpy as np

from tachiomdb.kernels.arrays import (
    F32_1D,
    F32_2D,
    F32_3D,
    F64_1D,
    I32_1D,
    I32_2D,
    I32_3D,
    I64_1D,
    U32_1D,
)

LANES = 32  # query tokens in a block
WORD = 4  # dimensions in a word, and in a PQ subspace
CODES = 256  # in each subspace
ONE = 16000  # the largest possible score in an int16 lane, leaving room for rounding
LENGTH_BITS = 8  # a token's tag is centroid << 8 | residual length
LENGTH_MASK = (1 << LENGTH_BITS) - 1
DOCUMENT_BITS = 20  # for a document's number within its segment
MAX_BEAM = 1024
LOW_HALF = 0xFFFFFFFF
CACHE_LINE = 64
RECIPROCAL_BITS = 62

NO_TOKEN = -1  # the token id of vectors that came without one

# The kinds of stored copy. The last two are none at all: format 1 kept nothing but the codes, and
# gave what they decode to in the precision that the copy once had.
INT8, FLOAT16, GRID, STRETCHED, CODES_AS_INT8, CODES_AS_FLOAT16 = range(1, 7)
COPY_HEADER = 16  # bytes
APART = -1  # in place of a copy's address: it is in no slab, but a value of its own
# What a byte of a STRETCHED copy stands for: from a sixteenth to sixteen, and finest near one.
STRETCHES = (1 + 3 * (np.arange(128) / 127) ** 3) ** 2
STRETCHES = np.concatenate([1 / STRETCHES[::-1], STRETCHES]).astype(np.float32)

# A segment's inverted lists, by address. Documents are numbered across all segments and slabs.
SEGMENT = np.dtype(
    [
        ("first_document", np.int64),
        ("documents", np.int64),
        ("buckets", np.int64),  # -> uint32 [bucket_count + 1], starts in the postings
        ("bucket_count", np.int64),
        ("bucket_shift", np.int64),  # a centroid's bucket is its number >> this
        ("document_bits", np.int64),  # a posting is the rest of that number << this | document
        ("postings", np.int64),  # -> int64 [*], the chunks of [posting_count]
        ("posting_count", np.int64),
        ("postings_per_chunk", np.int64),
        ("postings_reciprocal", np.int64),
        ("posting_bytes", np.int64),  # 4, or 2 where they fit
        ("first_side", np.int64),  # where its side centroids start in the side table
        ("side_count", np.int64),
    ]
)

# A slab's arrays, by address.
SLAB = np.dtype(
    [
        ("first_document", np.int64),
        ("documents", np.int64),
        ("first_row", np.int64),  # its rows before this one have moved to another slab
        ("end_row", np.int64),
        ("rows", np.int64),  # -> int64 [documents]
        ("places", np.int64),  # -> int32 [documents, 4]: chunk, tags at, codes at, tokens
        ("chunks", np.int64),  # -> int64 [chunk_count], zero until a chunk is verified
        ("chunk_count", np.int64),  # zero if it has no codes
        ("copy_places", np.int64),  # -> int32 [documents, 2]: chunk, copy at
        ("copy_chunks", np.int64),  # -> int64 [copy_chunk_count], zero until verified
        ("copy_chunk_count", np.int64),
        ("topics", np.int64),  # -> int64 [*], the chunks of uint8 [documents, subspaces + 1]
        ("topics_per_chunk", np.int64),  # zero if it has none
        ("common_copy", np.int64),  # if it has no copies: APART, or one that serves for all
        ("whole_mean", np.int64),  # -> as in `Decoder`, if it has no codes
        ("first_side", np.int64),
    ]
)
SLABS = Annotated[np.ndarray, SLAB, 1]


class Paged(NamedTuple):
    """`length` records of `stride` bytes, `per_chunk` of them at each address.

    It keeps no memory alive: whoever makes one also holds what it points to.
    """

    addresses: I64_1D  # [chunks]
    stride: int
    length: int
    per_chunk: int = 0  # zero if there is only one chunk
    reciprocal: int = 0  # of that, in fixed point, since multiplying is faster than dividing


def chunked(addresses: np.ndarray, stride: int, length: int, per_chunk: int) -> Paged:
    """addresses is int64 [chunks]."""
    return Paged(addresses, stride, length, per_chunk, -(-(1 << RECIPROCAL_BITS) // per_chunk))


def paged(array: np.ndarray) -> Paged:
    """The rows of a contiguous array [records, ...] as one chunk."""
    stride = array.itemsize * int(np.prod(array.shape[1:]))
    return Paged(np.array([array.ctypes.data], np.int64), stride, len(array))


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
    tops: F32_2D  # [blocks, 32], and their scores


def empty_query(blocks: int, width: int) -> Query:
    return Query(
        aligned_zeros((blocks, width, LANES), np.float32),
        aligned_zeros((blocks, width // WORD + 2, LANES), np.int32),
        aligned_zeros((blocks, LANES), np.float32),
        np.arange(blocks * LANES, dtype=np.int64),
        aligned_zeros((blocks, LANES), np.int32),
        aligned_zeros((blocks, LANES), np.float32),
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


class Decoder(NamedTuple):
    """What predicts vectors from their codes."""

    centroids: Paged  # uint8 [trained, width]
    scales: F32_1D  # [trained]
    side_vectors: Paged  # uint8 [side, width]
    side_scales: F32_1D  # [side]
    codebook: Paged
    length_step: float  # a residual's length per unit of its tag's low byte
    mean: F32_1D  # [width]
    # The same in integers, for predictions that must not depend on the processor.
    whole_codes: I32_1D  # [subspaces * 256], each four int8
    code_unit: float  # what 1 of those is, per unit of a tag's low byte
    whole_mean: I32_1D  # [1 + width + 32]: the bits of the float32 that 1 is, the mean, and zeros


class Floats(NamedTuple):
    """Consecutive documents' vectors."""

    vectors: F32_2D  # [tokens, width]
    steps: F32_1D  # [tokens], of each one's grid; zero if it is on none
    token_ids: I64_1D  # [tokens]


class Index(NamedTuple):
    """One generation, and the segments and slabs under it."""

    centroids: Centroids
    decoder: Decoder
    token_starts: I64_1D  # [groups + 1], each token's centroids
    radii: F32_1D  # [trained], the mean length of each centroid's residuals
    mean_radius: float
    usual_radius: float  # one that few exceed
    longest_code: float
    segments: Annotated[np.ndarray, SEGMENT, 1]
    slabs: SLABS
    documents: int  # the end of the last segment's numbers


class Rescoring(NamedTuple):
    """Which documents `rescore` may leave out: those that cannot be among the top len(heap).

    After scoring `least`, it leaves out any whose estimate is too low, even if that is off by
    `deviations` standard deviations of the errors seen. If it is given estimates, best first, it
    stops there. Otherwise it makes its own from the codes, and goes through them all.
    """

    unit: float  # from `find_centroids`
    estimates: F64_1D  # [0], or [n or more]
    least: int
    deviations: float
    heap: F64_1D  # the best scores so far, the lowest first
    scores: F64_1D  # [n], the result; minus infinity for one that is left out
    first: int = 0  # those before it have been scored by an earlier call


class Dials(NamedTuple):
    """All of a search's policy that kernels follow. `engine/search/tuning.py` sets it."""

    scan: bool  # score every centroid, in place of a walk
    probes: int  # centroids probed per query token, at least
    beam: int  # centroids per query token whose neighbours the walk visits
    sample: int  # documents from which each lane's floor is measured
    plateau: float  # all centroids are probed that lie so far from a lane's floor up to its top
    crowd: int  # if a lane has met so many of those, it looks for more
    siblings: int  # centroids met in doing so, at most
    # These two are shares of the way from a lane's floor up to its last probe's score.
    imputed: float  # what a document that no probe reaches counts as
    promising: float  # sifting looks at the tokens whose centroids score more

    lead_postings: int  # documents are brought in by the best lists, up to about this length
    lead_share: float  # and this share of all the lists
    strong_gain: int  # and by any whose gain in some lane is over this, of 255
    first_band: int  # documents of the most credit that are ranked with their topics
    band: float  # more follow, so that there are this many for each that is sifted

    depth: int  # how many hits the stopping rules protect
    fewest: int  # candidates always sifted
    most: int  # candidates sifted, at most
    futile: int  # give up if so many are not enough
    confidence: float  # stop sifting once the top is so many standard deviations above the rest
    patience: float  # but not before this many times further on than the top last changed
    spared: int  # so many of the top's last changes do not count for that
    alpha: float  # the paper's pruning of weak candidates; negative for none

    warm_up: int  # candidates refined in any case, to learn how far that moves an estimate
    deviations: float  # how far off a sifted estimate may be before refining stops
    reach: float  # how much of a residual's length may point along a query token

    skew_sample: int = 0  # a filter is tried on so many of gather's best, if any
    skew_least: int = 0  # and shuns them if it lets fewer than this through


# How `sift` ends.
DONE = 0
NARROW = 1  # the probes reach too few documents
FUTILE = 2  # gather's order says too little
SKEWED = 3  # the filter leaves only weak matches, which lie close together
