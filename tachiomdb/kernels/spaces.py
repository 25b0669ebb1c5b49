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

BATCH = 4  # documents whose cache misses overlap
VECTORS_AHEAD = 12  # centroids that are prefetched
PROMISING_WORDS = 4096  # of 64 bits, which stay in a core's nearest cache
_MOST_MISSING = 8192  # chunks that one run of a kernel can ask for


class Scores(NamedTuple):
    """The centroids that one block of query tokens has met, each in a slot."""

    slots: np.ndarray  # int32 [centroids], -1 if not met
    met: np.ndarray  # uint32 [centroids + 1], by slot
    lanes: np.ndarray  # int16 [centroids + 4, 32], by slot
    counts: np.ndarray  # int64 [2]: slots given out, slots scored
    addresses: np.ndarray  # int64 [centroids + VECTORS_AHEAD + 4], of the vectors being scored


class WalkSpace(NamedTuple):
    """The `Scores` of every block of the query, and the walk's own state."""

    slots: I32_2D
    met: U32_2D
    lanes: I16_3D
    counts: I64_2D
    addresses: I64_1D
    best: I16_3D  # [blocks, MAX_BEAM, 32], each lane's top scores
    pending: U32_1D  # [centroids + 1], slots whose neighbours are still to be visited


class ProbeSpace(NamedTuple):
    """For every block of the query. Scores are in lane units."""

    probed: U32_1D  # [blocks * centroids + 1], one block's after another's
    gains: U8_2D  # [blocks * centroids, 32], by position in `probed`
    starts: I64_1D  # [blocks + 1], in `probed`
    known: I64_1D  # [blocks], how many centroids had been met by then
    credit_per_unit: F64_1D  # [1]
    cuts: I16_2D  # [blocks, 32], which a probe beats in some lane; HIGHEST in an unused one
    floors: F32_2D  # [blocks, 32], what a document gets from the centroids that are not probed
    bars: I16_2D  # [blocks, 32], which a promising centroid beats in some lane
    promising: I64_2D  # [blocks, PROMISING_WORDS], a bit for each of those


class GatherSpace(NamedTuple):
    sizes: I64_1D  # [blocks * centroids], of the probes' lists
    keys: I64_1D  # [blocks * centroids], to rank them by
    leads: U32_1D  # [blocks * centroids]
    marks: I64_1D  # [segment documents / 64], a bit for each that is reached; zero between uses
    positions: U32_1D  # [segment documents], of those in `held`
    picked: U32_1D  # [segment documents + 1], from one list
    held: U8_2D  # [segment documents, 32], each lane's best gain; zero between uses
    reached: U32_1D  # [documents], the result
    credits: I16_1D  # [documents + 32], theirs
    unreached: F64_1D  # [1], the most that any other document's centroids score, in lane units
    topics: I64_1D  # [documents], the addresses of some of their topics
    topic_table: F32_2D  # [subspaces, 256], what each code adds to a credit, per unit of length


class RefineSpace(NamedTuple):
    """For one batch of documents and one block of the query at a time."""

    tables: I8_4D  # [blocks, subspaces, 256, 32]
    tokens: U32_1D  # [tokens of the longest document + 1], some of one document's
    token_slots: U32_1D  # [the same], their centroids' slots
    contenders: I64_1D  # [BATCH times that], each slot << 32 | token
    ends: I64_1D  # [1 + BATCH], of each document's contenders
    estimates: F64_1D  # [BATCH], the result


class ShortlistSpace(NamedTuple):
    candidates: I64_1D  # [documents], in the order in which they are sifted
    sifted: F64_1D  # [documents], estimates by position among the candidates
    refined: F64_1D  # [documents], likewise
    changes: I64_1D  # [documents], the positions at which the top changed
    waiting: I64_1D  # [documents], a heap of those that are yet to be sifted, or refined
    keys: I64_1D  # [documents], to sort the refined ones by
    batch: I64_1D  # [BATCH]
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
    probes: ProbeSpace
    gather: GatherSpace
    refine: RefineSpace
    shortlist: ShortlistSpace
    screen: ScreenSpace
    decode: DecodeSpace
    missing: I64_1D  # as `ask_for` fills it


class Capacity(NamedTuple):
    centroids: int
    documents: int
    longest: int


def none_missing() -> np.ndarray:
    """An empty list int64 [*] for `ask_for`."""
    missing = np.empty(1 + _MOST_MISSING, np.int64)
    missing[0] = 0
    return missing


def empty_walk(blocks: int, centroids: int) -> WalkSpace:
    return WalkSpace(
        slots=np.full((blocks, centroids), -1, np.int32),
        met=np.zeros((blocks, centroids + 1), np.uint32),
        lanes=aligned_zeros((blocks, centroids + 4, LANES), np.int16),
        counts=np.zeros((blocks, 2), np.int64),
        addresses=np.zeros(centroids + VECTORS_AHEAD + 4, np.int64),
        best=aligned_zeros((blocks, MAX_BEAM, LANES), np.int16),
        pending=np.zeros(centroids + 1, np.uint32),
    )


def empty_decoding(width: int, longest: int) -> DecodeSpace:
    padded = -(-width // LANES) * LANES
    most_ones = 3 * padded + 16 * LANES  # that a vector's bytes can hold
    ones = aligned_zeros((most_ones,), np.int16)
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
    probes = ProbeSpace(
        probed=np.zeros(blocks * centroids + 1, np.uint32),
        gains=aligned_zeros((blocks * centroids, LANES), np.uint8),
        starts=np.zeros(blocks + 1, np.int64),
        known=np.zeros(blocks, np.int64),
        credit_per_unit=np.zeros(1),
        cuts=aligned_zeros((blocks, LANES), np.int16),
        floors=aligned_zeros((blocks, LANES), np.float32),
        bars=aligned_zeros((blocks, LANES), np.int16),
        promising=aligned_zeros((blocks, PROMISING_WORDS), np.int64),
    )
    gather = GatherSpace(
        sizes=np.zeros(blocks * centroids, np.int64),
        keys=np.zeros(blocks * centroids, np.int64),
        leads=np.zeros(blocks * centroids, np.uint32),
        marks=np.zeros(in_segment // 64 + 1, np.int64),
        positions=np.zeros(in_segment, np.uint32),
        picked=np.zeros(in_segment + 1, np.uint32),
        held=aligned_zeros((in_segment, LANES), np.uint8),
        reached=np.zeros(documents, np.uint32),
        unreached=np.zeros(1),
        credits=aligned_zeros((documents + LANES,), np.int16),
        topics=np.zeros(documents, np.int64),
        topic_table=aligned_zeros((width // WORD, CODES), np.float32),
    )
    refine = RefineSpace(
        tables=aligned_zeros((blocks, width // WORD, CODES, LANES), np.int8),
        tokens=np.zeros(longest + 1, np.uint32),
        token_slots=np.zeros(longest + 1, np.uint32),
        contenders=np.zeros(BATCH * (longest + 1), np.int64),
        ends=np.zeros(1 + BATCH, np.int64),
        estimates=np.zeros(BATCH, np.float64),
    )
    shortlist = ShortlistSpace(
        candidates=np.zeros(documents, np.int64),
        sifted=np.zeros(documents, np.float64),
        refined=np.zeros(documents, np.float64),
        changes=np.zeros(documents, np.int64),
        waiting=np.zeros(documents, np.int64),
        keys=np.zeros(documents, np.int64),
        batch=np.zeros(BATCH, np.int64),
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
    return Scratch(walk, probes, gather, refine, shortlist, screen, decode, none_missing())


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
