"""Each kernel against NumPy. test_targets.py runs this file again for other processors."""

from types import SimpleNamespace

import numpy as np
import pytest

from tachiomdb.engine.parts.generation import mean_decoder
from tachiomdb.index import postings
from tachiomdb.index.byte_vectors import ByteVectors, starts_of, sum_by_label
from tachiomdb.index.graph import build_graph
from tachiomdb.index.pq import Codebook
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import fill_query, find_centroids, gather, shortlist
from tachiomdb.kernels.layout import (
    APART,
    DONE,
    LOW_HALF,
    ONE,
    SEGMENT,
    SLAB,
    UNVERIFIED,
    Centroids,
    Dials,
    Index,
    chunked,
    empty_query,
    paged,
)
from tachiomdb.kernels.spaces import Capacity, empty_scratch

widths = pytest.mark.parametrize("width", [4, 12, 128])
lengths = pytest.mark.parametrize("tokens", [1, 32, 45])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def as_query(vectors):
    query = empty_query(-(-len(vectors) // 32), vectors.shape[1])
    fill_query(vectors, query)
    return query


def rounded_to_8_bits(vectors):
    steps = np.abs(vectors).max(axis=1, keepdims=True) / 127
    return np.rint(vectors / steps) * steps


def in_chunks(array, per_chunk):
    """The array as Paged, with its chunks scattered in memory."""
    chunks = [array[first : first + per_chunk].copy() for first in range(0, len(array), per_chunk)]
    addresses = np.array([chunk.ctypes.data for chunk in chunks], np.int64)
    return chunked(addresses, array[0].nbytes, len(array), per_chunk), chunks


@widths
def test_quantising_rounds_to_the_nearest_step(rng, width):
    vectors = normal(rng, 50, width) * np.logspace(-10, 10, 50, dtype=np.float32)[:, None]
    rows = ByteVectors.quantise(vectors)
    np.testing.assert_allclose(rows.scales, np.abs(vectors).max(axis=1) / 127, rtol=1e-6)
    steps = rows.values.astype(int) - 128
    assert np.abs(steps - vectors / rows.scales[:, None]).max() <= 0.5001
    np.testing.assert_allclose(rows.decode(), steps * rows.scales[:, None], rtol=1e-6)


@widths
@lengths
def test_query_layout(rng, width, tokens):
    vectors = normal(rng, tokens, width)
    query = as_query(vectors)
    columns = query.columns.transpose(0, 2, 1).reshape(-1, width)
    np.testing.assert_array_equal(columns[:tokens], vectors)
    assert not columns[tokens:].any()
    np.testing.assert_allclose(query.norms.ravel(), np.linalg.norm(columns, axis=1), rtol=1e-5)
    words = query.blocks[:, :-2].transpose(0, 2, 1).copy().view(np.int8).reshape(-1, width)
    scaled = words * query.blocks[:, -1].view(np.float32).reshape(-1, 1)
    np.testing.assert_allclose(scaled[:tokens], rounded_to_8_bits(vectors), atol=1e-5)


@widths
def test_assignment_finds_the_nearest_row_of_the_own_group(rng, width):
    starts = starts_of(np.array([1, 2, 7, 70]))
    rows, vectors, groups = (
        ByteVectors.quantise(normal(rng, 80, width)),
        normal(rng, 300, width),
        rng.integers(-1, 4, 300),
    )
    labels = rows.as_targets(starts).assign(vectors, groups)
    distances = ((rounded_to_8_bits(vectors)[:, None] - rows.decode()) ** 2).sum(axis=2)
    distances[np.searchsorted(starts, np.arange(80), "right") - 1 != groups[:, None]] = np.inf
    np.testing.assert_array_equal(labels, np.where(groups < 0, -1, distances.argmin(axis=1)))


def test_sums_by_label(rng):
    vectors, labels, expected = normal(rng, 100, 12), rng.integers(0, 7, 100), np.zeros((9, 12))
    np.add.at(expected, labels, vectors)
    np.testing.assert_allclose(sum_by_label(vectors, labels, 9), expected)


@widths
def test_pq_encoding_finds_the_nearest_code(rng, width):
    book, vectors = normal(rng, width // 4, 256, 4), normal(rng, 70, width)
    distances = ((vectors.reshape(70, -1, 1, 4) - book) ** 2).sum(axis=3)
    np.testing.assert_array_equal(Codebook.of(book).encode(vectors), distances.argmin(axis=2))


def make_centroids(rng, count, width, side_count):
    latent = normal(rng, count + side_count, 8) @ normal(rng, 8, width)
    vectors = latent / np.linalg.norm(latent, axis=1, keepdims=True)
    rows, side = ByteVectors.quantise(vectors[:count]), ByteVectors.quantise(vectors[count:])
    graph = build_graph(rows, 1.1, Workers())
    (values, held), (links, also_held) = in_chunks(rows.values, 31), in_chunks(graph.neighbours, 1)
    centroids = Centroids(
        values, rows.scales, side.paged, side.scales, links, graph.entry_points, 1.1
    )
    decoded = np.concatenate([rows.decode(), side.decode()])
    return SimpleNamespace(centroids=centroids, vectors=decoded, held=(held, also_held, side))


@widths
@pytest.mark.parametrize("tokens", [1, 32])
@pytest.mark.parametrize("scan", [True, False])
def test_scan_and_walk_find_the_best_centroids(rng, width, tokens, scan):
    made, beam = make_centroids(rng, 6000, width, 5), 10
    scratch = empty_scratch(1, width, Capacity(6005, 0, 0))
    for _ in range(2):  # the second search must not see the first one's scores
        vectors = 30 * made.vectors[rng.integers(0, 6000, tokens)]
        unit = find_centroids(made.centroids, as_query(vectors), scan, beam, beam, scratch.walk)
        expected = made.vectors @ rounded_to_8_bits(vectors).T * unit
        met = scratch.walk.met[0, : scratch.walk.counts[0, 0]]
        assert len(set(met)) == len(met) and set(range(6000, 6005)) <= set(met)
        assert len(met) == 6005 if scan else len(met) < 4000
        np.testing.assert_allclose(
            scratch.walk.lanes[0, : len(met), :tokens], expected[met], atol=0.6
        )
        best = -np.sort(-expected[:6000], axis=0)[:beam]
        assert np.mean(np.abs(scratch.walk.best[0, :beam, :tokens] - best) < 0.6) >= (
            1 if scan else 0.95
        )


def make_segment(rng, documents, subspaces, first_document, first_side):
    """Random codes over 500 trained centroids and 3 of the side table."""
    lengths = rng.integers(1, 20, documents)
    starts, centroids = starts_of(lengths), rng.integers(0, 503, lengths.sum())
    entries = (centroids << 8 | rng.integers(0, 256, len(centroids))).astype(np.uint32)
    codes = rng.integers(0, 256, (len(centroids), subspaces), np.uint8)
    chunk = np.frombuffer(entries.tobytes() + codes.tobytes(), np.uint8)
    columns = [0 * lengths, 4 * starts[:-1], entries.nbytes + subspaces * starts[:-1], lengths]
    lists = postings.invert(postings.document_pairs(centroids, lengths, 0), 503, documents)
    values, held = in_chunks(lists.values, 13)
    rows, places = np.arange(documents) + 2 * first_document, np.stack(columns, 1).astype(np.int32)
    chunks = np.array([chunk.ctypes.data], np.int64)
    record = (
        *(
            first_document,
            documents,
            lists.buckets.ctypes.data,
            len(lists.buckets) - 1,
            lists.shift,
            lists.document_bits,
        ),
        *(
            values.addresses.ctypes.data,
            values.length,
            values.per_chunk,
            values.reciprocal,
            values.stride,
            first_side,
            3,
        ),
    )
    slab = (
        *(first_document, documents, rows[0], rows[-1] + 1, rows.ctypes.data, places.ctypes.data),
        *(chunks.ctypes.data, 1, 0, 0, 0, APART, 0, first_side),
    )
    numbered = centroids + first_side * (centroids >= 500)
    tokens = [np.split(column, starts[1:-1]) for column in (numbered, entries & 255, codes)]
    return SimpleNamespace(
        record=record,
        slab=slab,
        chunks=chunks,
        documents={
            row: (row - first_document, *parts) for row, *parts in zip(rows, *tokens, strict=True)
        },
        held=(chunk, held, values, rows, places, lists),
    )


@pytest.fixture
def searched(rng, width, tokens):
    made, book = make_centroids(rng, 500, width, 6), normal(rng, width // 4, 256, 4)
    book /= np.linalg.norm(book, axis=2, keepdims=True) * np.float32(np.sqrt(width // 4))
    segments = [make_segment(rng, 70, width // 4, 0, 0), make_segment(rng, 5, width // 4, 96, 3)]
    records = np.array([segment.record for segment in segments], SEGMENT)
    radii = rng.random(500, np.float32)
    decoder = mean_decoder(np.zeros(width, np.float32))._replace(
        codebook=paged(book), length_step=0.002
    )
    longest_code = float(np.linalg.norm(book, axis=2).max())
    slabs = np.array([segment.slab for segment in segments], SLAB)
    index = Index(made.centroids, decoder, radii, 1.0, longest_code, records, slabs, 128)
    vectors = normal(rng, tokens, width)
    query, everything = as_query(vectors), np.full(32, 255, np.uint8)
    scratch = empty_scratch(len(query.blocks), width, Capacity(506, 128, 20))

    def run(allowed=everything, scan=True, expected=DONE, **changes):
        dials = Dials(8, 8, 64, 1000, 1000, 1000, False, 2.0, 0, -1.0, 128, 1e9, 1e3)
        dials = dials._replace(**changes)
        unit = find_centroids(index.centroids, query, scan, dials.beam, dials.probes, scratch.walk)
        gather(index, query, dials.probes, unit, scratch)
        status, count = shortlist(index, query, allowed, dials, unit, scratch)
        assert status == expected
        return count

    documents = segments[0].documents | segments[1].documents
    return SimpleNamespace(**locals())


@widths
@lengths
def test_gather_credits_the_best_probed_centroid_of_each_token(searched):
    count = searched.run()
    scores = searched.made.vectors @ rounded_to_8_bits(searched.vectors).T
    norms = np.linalg.norm(searched.vectors, axis=1)
    unit = ONE / (1.1 * norms.max())
    scores = np.rint(scores * unit)
    allowances = 0.2 * unit * np.outer(np.pad(searched.radii, (0, 6)), norms)
    last = np.sort(scores[:500], axis=0)[-8]
    gains = np.maximum(scores + allowances - (last - 0.3 * np.abs(last)), 0)
    for first in range(0, searched.tokens, 32):
        block = slice(first, first + 32)
        gains[~(scores[:, block] >= last[block]).any(axis=1), block] = 0
    numbers = [number for number, *_ in searched.documents.values()]
    expected = np.array(
        [gains[ids].max(axis=0).sum() for _, ids, *_ in searched.documents.values()]
    )
    credits = searched.scratch.gather.credits[numbers]
    np.testing.assert_allclose(credits / credits.max(), expected / expected.max(), atol=0.03)
    order = searched.scratch.gather.candidates[:count] & LOW_HALF
    assert order.tolist() == sorted(numbers, key=lambda n: (-searched.scratch.gather.credits[n], n))


@widths
@lengths
@pytest.mark.parametrize("reach", [0.0, 1e3])
def test_refine_is_maxsim_of_the_decoded_vectors(searched, reach):
    count, vectors, book = searched.run(reach=reach, scan=False), searched.vectors, searched.book
    rows, estimates = (
        searched.scratch.shortlist.rows[:count],
        searched.scratch.shortlist.estimates[:count],
    )
    assert sorted(rows) == sorted(searched.documents)
    assert (np.diff(estimates) <= 1e-5).all()
    # Half a step of the 8-bit table for each query token, at the longest residual.
    slack = len(vectors) * np.linalg.norm(vectors, axis=1).max() * 0.51 / 254
    for row, estimate in zip(rows, estimates, strict=True):
        _, centroids, lengths, codes = searched.documents[row]
        coarse = searched.made.vectors[centroids] @ rounded_to_8_bits(vectors).T
        residuals = book[np.arange(len(book)), codes].reshape(len(codes), -1)
        full = coarse + 0.002 * lengths[:, None] * residuals @ vectors.T
        if reach:
            assert abs(estimate - full.max(axis=0).sum()) <= slack
        else:  # only the tokens whose centroid is best in some lane count
            winners = (coarse == coarse.max(axis=0)).any(axis=1)
            least = full[coarse.argmax(axis=0), np.arange(len(vectors))].sum()
            assert winners.any() and estimate <= full.max(axis=0).sum() + slack
            assert len(np.unique(centroids)) < len(centroids) or estimate >= least - slack


@widths
@lengths
def test_centroid_only_maxsim(searched):
    searched.run(fewest=1, most=1)
    _, centroids, *_ = searched.documents[searched.scratch.shortlist.rows[0]]
    scores = searched.made.vectors[centroids] @ rounded_to_8_bits(searched.vectors).T
    unit = ONE / (1.1 * np.linalg.norm(searched.vectors, axis=1).max())
    tops = searched.scratch.refine.tops.ravel()[: searched.tokens]
    np.testing.assert_allclose(tops, scores.max(axis=0) * unit, atol=0.6)


@pytest.mark.parametrize(("width", "tokens"), [(12, 5)])
def test_shortlist_keeps_to_allowed_rows_and_asks_for_missing_chunks(searched):
    odd = np.full(32, 0b10101010, np.uint8)
    count = searched.run(odd)
    assert set(searched.scratch.shortlist.rows[:count]) == {
        row for row in searched.documents if row % 2
    }
    searched.segments[1].chunks[0] = 0
    assert searched.run(expected=UNVERIFIED) > 0


@pytest.mark.parametrize(("width", "tokens"), [(12, 5)])
def test_shortlist_skips_rows_that_have_left_their_slab(searched):
    searched.slabs["first_row"][0] = 30
    count = searched.run()
    assert set(searched.scratch.shortlist.rows[:count]) == {
        r for r in searched.documents if r >= 30
    }
