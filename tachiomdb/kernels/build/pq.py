"""Product quantisation over subspaces of four dimensions: encoding, and the score table.

A codebook is Paged, with one record float32 [256, 4] per subspace.
"""

import numpy as np

from tachiomdb.kernels.arrays import F32_2D, I64_1D, U8_2D, U32_1D
from tachiomdb.kernels.build.nearest import keep_best
from tachiomdb.kernels.jit.compiler import inline, loop
from tachiomdb.kernels.layout import CODES, LANES, LENGTH_MASK, WORD, Paged, Query
from tachiomdb.kernels.simd.lanes import (
    Lanes,
    Real,
    converted,
    largest,
    load,
    maximum,
    rounded,
    splat,
    store,
)
from tachiomdb.kernels.simd.memory import natural, record_address, view
from tachiomdb.kernels.simd.quantise import to_columns


@inline
def subspace_of(columns: np.ndarray, subspace: int, factor: Real) -> tuple[Lanes, ...]:
    at = subspace * WORD * LANES
    return (
        load(columns, at) * factor,
        load(columns, at + LANES) * factor,
        load(columns, at + 2 * LANES) * factor,
        load(columns, at + 3 * LANES) * factor,
    )


@inline
def _product(parts: tuple[Lanes, ...], book: np.ndarray, code: int) -> Lanes:
    a, b, c, d = parts
    at = code * WORD
    return a * book[at] + b * book[at + 1] + c * book[at + 2] + d * book[at + 3]


@loop
def encode(
    vectors: F32_2D,
    order: I64_1D,
    codebook: Paged,
    penalties: F32_2D,
    work: Query,
    codes: U8_2D,
) -> None:
    """The nearest codes uint8 [n, subspaces] of vectors float32 [n, width].

    order int64 [n] counts up; penalties float32 [subspaces, 256] is half each code's squared norm.
    """
    columns = work.columns[0]
    for first in range(0, len(vectors), LANES):
        picks = order[first : first + LANES]
        to_columns(vectors, picks, columns)
        for subspace in range(codebook.length):
            book = view(record_address(codebook, subspace), CODES * WORD, np.float32)
            parts = subspace_of(columns, subspace, np.float32(1))
            top, best = splat(-np.inf, np.float32), splat(0, np.int32)
            for code in range(CODES):
                scores = _product(parts, book, code) - penalties[subspace, code]
                top, best = keep_best(scores, code, top, best)
            store(work.picks, 0, best)
            for lane in range(len(picks)):
                codes[first + lane, subspace] = work.picks[0, lane]


@loop
def table_factor(query: Query, longest_code: float) -> float:
    """The largest factor at which every table entry fits int8."""
    squares = splat(0, np.float32)
    for block in range(len(query.columns)):
        for subspace in range(query.columns.shape[1] // WORD):
            a, b, c, d = subspace_of(query.columns[block], subspace, np.float32(1))
            squares = maximum(squares, a * a + b * b + c * c + d * d)
    return 126 / (np.sqrt(largest(squares)) * longest_code)


@loop
def fill_table(codebook: Paged, columns: np.ndarray, factor: float, table: np.ndarray) -> None:
    """Fill table int8 [subspaces, 256, 32] from columns float32 [width, 32] times `factor`.

    One code's scores for all 32 query tokens are one load. With 8 bits, which err far less than
    the codes do, the table leaves room in a core's cache for the centroid scores.
    """
    for subspace in range(codebook.length):
        book = view(record_address(codebook, subspace), CODES * WORD, np.float32)
        parts = subspace_of(columns, subspace, factor)
        for code in range(CODES):
            scores = rounded(_product(parts, book, code), np.int8)
            store(table, (subspace * CODES + code) * LANES, scores)


@inline
def _entry(table: np.ndarray, codes: np.ndarray, subspace: int) -> Lanes:
    return converted(load(table, (subspace * CODES + codes[natural(subspace)]) * LANES), np.int16)


@inline
def residual_scores(table: np.ndarray, codes: np.ndarray) -> Lanes:
    """The int16 sum of table int8 [subspaces, 256, 32] at codes uint8 [subspaces]."""
    even = odd = splat(0, np.int16)
    for four in range(len(codes) // 4):
        even = even + (_entry(table, codes, 4 * four) + _entry(table, codes, 4 * four + 2))
        odd = odd + (_entry(table, codes, 4 * four + 1) + _entry(table, codes, 4 * four + 3))
    for subspace in range(len(codes) // 4 * 4, len(codes)):
        even = even + _entry(table, codes, subspace)
    return even + odd


@loop
def sum_residuals(
    codebook: Paged, tags: U32_1D, codes: U8_2D, lengths: I64_1D, sums: F32_2D
) -> None:
    """Each document's, to sums [documents, width], in units of a tag's length.

    tags [tokens] and codes [tokens, subspaces] are of documents of lengths [documents].
    """
    end = 0
    for document in range(len(lengths)):
        first, end = end, end + lengths[document]
        for subspace in range(codebook.length):
            book = view(record_address(codebook, subspace), CODES * WORD, np.float32)
            a = b = c = d = np.float32(0)
            for token in range(first, end):
                length = np.float32(tags[natural(token)] & LENGTH_MASK)
                code = book[natural(codes[natural(token), subspace] * WORD) :]
                a += length * code[0]
                b += length * code[1]
                c += length * code[2]
                d += length * code[3]
            own = sums[document, subspace * WORD :]
            own[0], own[1], own[2], own[3] = a, b, c, d


@inline
def sum_at_codes(table: np.ndarray, codes: np.ndarray) -> np.float32:
    """The sum of table float32 [subspaces, 256] at codes uint8 [subspaces]."""
    a = b = np.float32(0)
    subspace = 0
    while subspace + 4 <= len(table):  # by hand, or the compiler would use slow vector gathers
        rows, four = table[natural(subspace) :], codes[natural(subspace) :]
        a += rows[0, four[0]] + rows[1, four[1]]
        b += rows[2, four[2]] + rows[3, four[3]]
        subspace += 4
    for rest in range(subspace, len(table)):
        a += table[rest, codes[rest]]
    return a + b
