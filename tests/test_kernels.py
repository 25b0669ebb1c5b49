"""Each kernel against NumPy. test_targets.py runs this file again for other processors."""

from types import SimpleNamespace

import numpy as np
import pytest

from tachiomdb import SearchSettings
from tachiomdb.engine.parts.generation import mean_decoder
from tachiomdb.engine.search.tuning import Shape, choose_stages
from tachiomdb.index import postings
from tachiomdb.index.byte_vectors import ByteVectors, starts_of, sum_by_label
from tachiomdb.index.graph import build_graph, complete_graph
from tachiomdb.index.pq import Codebook
from tachiomdb.index.workers import Workers
from tachiomdb.kernels.compiled import (
    add_links,
    choose_probes,
    fill_query,
    find_centroids,
    gather,
    refine,
    sift,
    sum_residuals,
)
from tachiomdb.kernels.layout import (
    APART,
    DONE,
    LOW_HALF,
    NARROW,
    SEGMENT,
    SLAB,
    Centroids,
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


def decoded(book, codes):
    return book[np.arange(len(book)), codes].reshape(len(codes), -1)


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


@widths
def test_sums_of_residuals(rng, width):
    book, lengths = normal(rng, width // 4, 256, 4), np.array([1, 7, 30])
    tags = rng.integers(0, 1 << 32, 38, np.uint32)
    codes, sums = rng.integers(0, 256, (38, width // 4), np.uint8), np.empty((3, width), np.float32)
    sum_residuals(paged(book), tags, codes, lengths, sums)
    residuals = decoded(book, codes) * (tags & 255)[:, None]
    np.testing.assert_allclose(sums, np.add.reduceat(residuals, [0, 1, 8]), atol=0.01)


def test_links_are_added_once_and_only_to_spare_places():
    neighbours = np.array([[1, 0], [0, 2], [2, 2], [3, 3]], np.uint32)
    add_links(neighbours, *np.array([[0, 1], [0, 2], [0, 3], [1, 3], [2, 2], [2, 0]]).T.copy())
    assert neighbours.tolist() == [[1, 2], [0, 2], [0, 2], [3, 3]]


def make_centroids(rng, count, width, side_count):
    latent = normal(rng, count + side_count, 8) @ normal(rng, 8, width)
    vectors = latent / np.linalg.norm(latent, axis=1, keepdims=True)
    rows, side = ByteVectors.quantise(vectors[:count]), ByteVectors.quantise(vectors[count:])
    graph = complete_graph(build_graph(rows, 1.1, Workers()), rows, 1.1, Workers())
    (values, held), (links, also_held) = in_chunks(rows.values, 31), in_chunks(graph.neighbours, 1)
    centroids = Centroids(
        values, rows.scales, side.paged, side.scales, links, graph.entry_points, 1.1
    )
    vectors = np.concatenate([rows.decode(), side.decode()])
    return SimpleNamespace(centroids=centroids, vectors=vectors, held=(held, also_held, side))


@widths
@pytest.mark.parametrize("tokens", [1, 32])
@pytest.mark.parametrize("scan", [True, False])
def test_scan_and_walk_find_the_best_centroids(rng, width, tokens, scan):
    made, beam = make_centroids(rng, 6000, width, 5), 10
    scratch = empty_scratch(1, width, Capacity(6005, 0, 0))
    for _ in range(2):  # the second search must not see the first one's scores
        vectors = 30 * made.vectors[rng.integers(0, 6000, tokens)]
        unit = find_centroids(
            made.centroids, as_query(vectors), scan, beam, beam, scratch.walk, scratch.missing
        )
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


def make_segment(rng, count, subspaces, first_document, first_side):
    """Random codes and topics, over 500 trained centroids and 3 of the side table."""
    lengths = rng.integers(1, 20, count)
    starts, centroids = starts_of(lengths), rng.integers(0, 503, lengths.sum())
    tags = (centroids << 8 | rng.integers(0, 256, len(centroids))).astype(np.uint32)
    codes = rng.integers(0, 256, (len(centroids), subspaces), np.uint8)
    topics = rng.integers(0, 256, (count, subspaces + 1), np.uint8)
    chunk = np.frombuffer(tags.tobytes() + codes.tobytes(), np.uint8)
    columns = [0 * lengths, 4 * starts[:-1], tags.nbytes + subspaces * starts[:-1], lengths]
    lists = postings.invert(postings.document_pairs(centroids, lengths, 0), 503, count)
    (values, held), (topic_chunks, also_held) = in_chunks(lists.values, 13), in_chunks(topics, 3)
    rows, places = np.arange(count) + 2 * first_document, np.stack(columns, 1).astype(np.int32)
    chunks = np.array([chunk.ctypes.data], np.int64)
    record = (
        *(first_document, count, lists.buckets.ctypes.data, len(lists.buckets) - 1, lists.shift),
        *(lists.document_bits, values.addresses.ctypes.data, values.length, values.per_chunk),
        *(values.reciprocal, values.stride, first_side, 3),
    )
    slab = (
        *(first_document, count, rows[0], rows[-1] + 1, rows.ctypes.data, places.ctypes.data),
        *(chunks.ctypes.data, 1, 0, 0, 0, topic_chunks.addresses.ctypes.data, 3, APART, 0),
        first_side,
    )
    numbered = centroids + first_side * (centroids >= 500)
    documents = [
        SimpleNamespace(
            row=row, centroids=numbered[a:b], lengths=tags[a:b] & 255, codes=codes[a:b], topic=topic
        )
        for row, a, b, topic in zip(rows, starts, starts[1:], topics, strict=False)
    ]
    tables = {"codes": chunks, "lists": values.addresses, "topics": topic_chunks.addresses}
    held = chunk, held, also_held, rows, places, lists
    return SimpleNamespace(record=record, slab=slab, tables=tables, documents=documents, held=held)


class Searched:
    """A made-up index of 75 documents, a query, and what NumPy makes of them."""

    def __init__(self, rng, width, tokens):
        self.made, book = make_centroids(rng, 500, width, 6), normal(rng, width // 4, 256, 4)
        self.book = (
            book / np.linalg.norm(book, axis=2, keepdims=True) / np.float32(np.sqrt(width // 4))
        )
        self.segments = [
            make_segment(rng, count, width // 4, first, side)
            for count, first, side in [(70, 0, 0), (5, 70, 3)]
        ]
        self.documents = self.segments[0].documents + self.segments[1].documents
        self.radii, self.vectors = rng.random(500, np.float32), normal(rng, tokens, width)
        decoder = mean_decoder(np.zeros(width, np.float32))
        self.index = Index(
            self.made.centroids,
            decoder._replace(codebook=paged(self.book), length_step=0.002),
            np.arange(0, 501, 10),
            self.radii,
            *(0.5, 1.0, float(np.linalg.norm(self.book, axis=2).max())),
            np.array([segment.record for segment in self.segments], SEGMENT),
            np.array([segment.slab for segment in self.segments], SLAB),
            75,
        )
        self.query, self.tokens = as_query(self.vectors), tokens
        self.scratch = empty_scratch(len(self.query.blocks), width, Capacity(506, 75, 20))
        self.scores = self.made.vectors @ rounded_to_8_bits(self.vectors).T
        self.norms = np.linalg.norm(self.vectors, axis=1)
        # Half a step of the 8-bit table for each query token, at the longest residual.
        self.slack = tokens * self.norms.max() * 0.51 / 254

    def run(self, allowed=255, **changes):
        """All stages, or those up to one that lacks a chunk. By default none stops early."""
        everything = SearchSettings(k_centroids=8, k_docs_to_score=1000)
        shape = Shape(*self.vectors.shape, 75, 1.0, 10, 500, 0.0, True)
        dials = choose_stages(10, 1.0, everything, shape).dials
        dials = dials._replace(**{"reach": 1e3, "sample": 5} | changes)
        index, query, scratch = self.index, self.query, self.scratch
        self.unit, _ = choose_probes(index, query, dials, scratch)
        if not scratch.missing[0]:
            reached = gather(index, dials, scratch)
            self.credits = dict(
                zip(
                    scratch.gather.reached[:reached].tolist(),
                    scratch.gather.credits.tolist(),
                    strict=False,
                )
            )
        if not scratch.missing[0]:
            bitmap = np.full(32, allowed, np.uint8)
            self.status, sifted = sift(index, query, bitmap, reached, dials, self.unit, scratch)
            self.candidates = scratch.shortlist.candidates[:sifted].copy()
        if not scratch.missing[0]:
            _, listed = refine(index, query, sifted, dials, self.unit, scratch)
            self.rows = scratch.shortlist.rows[:listed].tolist()

    def lanes(self, name):
        """Of scratch.probes, as scores."""
        return getattr(self.scratch.probes, name).ravel()[: self.tokens] / self.unit

    def beats(self, name):
        """[centroids, tokens]: whether each beats those lanes anywhere in the token's block."""
        walk, bars = self.scratch.walk, getattr(self.scratch.probes, name)
        blocks = [(walk.lanes[b, walk.slots[b]] > bars[b]).any(axis=1) for b in range(len(bars))]
        return np.transpose(blocks)[:, np.arange(self.tokens) // 32]

    def residuals(self, codes, lengths):
        return 0.002 * lengths[:, None] * decoded(self.book, codes) @ self.vectors.T

    def topic(self, document):
        return self.residuals(document.topic[None, :-1], document.topic[-1:])[0]

    def token_scores(self, document):
        return self.scores[document.centroids] + self.residuals(document.codes, document.lengths)


@pytest.fixture
def searched(rng, width, tokens):
    return Searched(rng, width, tokens)


@widths
@lengths
def test_a_floor_is_what_documents_get_from_the_centroids_not_probed(searched):
    searched.run()
    cuts, step = searched.lanes("cuts"), 1 / searched.unit
    np.testing.assert_allclose(cuts + step, np.sort(searched.scores[:500], axis=0)[-8], atol=step)
    sampled = (searched.scores[searched.documents[n].centroids] for n in (7, 22, 37, 52, 67))
    tops = np.array([np.where(own > cuts + step / 2, -np.inf, own).max(axis=0) for own in sampled])
    expected = np.where(np.isinf(tops), cuts, tops).mean(axis=0)
    np.testing.assert_allclose(searched.lanes("floors"), expected, atol=step)


@pytest.mark.parametrize(("width", "tokens"), [(128, 1)])
def test_all_centroids_near_the_top_are_probed_with_their_tokens_others(searched):
    searched.run(scan=False, beam=1, probes=2, plateau=1.0)
    floor, met = searched.lanes("floors"), searched.scratch.walk.met[0]
    expected = floor + 0.1 * (searched.scratch.walk.best[0, 0, 0] / searched.unit - floor)
    walked = met[6 : searched.scratch.walk.counts[0, 0]].copy()
    searched.run(scan=False, beam=1, probes=2, plateau=0.1, sample=5)
    np.testing.assert_allclose(searched.lanes("cuts"), expected, atol=1 / searched.unit)
    near = np.flatnonzero(searched.scores[:500, 0] > expected + 1 / searched.unit)
    siblings = near[np.isin(near // 10, np.intersect1d(near, walked) // 10)]
    probed = searched.scratch.probes.probed[: searched.scratch.probes.starts[1]]
    assert set(siblings) - set(walked) and set(siblings) <= set(probed)


@widths
@lengths
def test_gather_credits_the_best_probed_centroid_of_each_token(searched):
    searched.run()
    floors, probed = searched.lanes("floors"), searched.beats("cuts")
    looseness = 0.2 * np.outer(np.pad(searched.radii, (0, 6)) - 0.5, searched.norms)
    imputed = floors + 0.15 * (searched.lanes("cuts") - floors)
    gains = np.maximum(searched.scores + looseness - imputed, 0) * probed
    reached = [n for n, d in enumerate(searched.documents) if probed[d.centroids].any()]
    assert sorted(searched.credits) == reached
    expected = np.array([gains[searched.documents[n].centroids].max(axis=0).sum() for n in reached])
    expected *= searched.unit * searched.scratch.probes.credit_per_unit[0]
    np.testing.assert_allclose(
        [searched.credits[n] for n in reached], expected, atol=0.6 + searched.tokens / 4
    )


@pytest.mark.parametrize(("width", "tokens"), [(12, 5), (128, 45)])
def test_fewer_leads_reach_fewer_documents_and_credit_them_the_same(searched):
    searched.run()
    everything = searched.credits
    searched.run(lead_postings=10, lead_share=0.0, strong_gain=255)
    assert searched.credits.items() < everything.items() and 0 < len(searched.credits) < 20


@widths
@lengths
def test_candidates_are_ranked_by_credit_and_topic(searched):
    searched.run()
    numbers, ranks = (searched.candidates & LOW_HALF).tolist(), -(searched.candidates >> 32)
    assert searched.status == NARROW and sorted(numbers) == sorted(searched.credits)
    assert (np.diff(ranks) <= 0).all()
    to_credit = searched.unit * searched.scratch.probes.credit_per_unit[0]
    expected = [
        searched.credits[n] + to_credit * searched.topic(searched.documents[n]).sum()
        for n in numbers
    ]
    np.testing.assert_allclose(ranks, expected, atol=1.01)


@widths
@lengths
def test_sifting_is_maxsim_of_the_best_promising_tokens_and_the_topic(searched):
    searched.run()
    promising, floors = searched.beats("bars"), searched.lanes("floors")
    for candidate, sifted in zip(
        searched.candidates, searched.scratch.shortlist.sifted, strict=False
    ):
        document = searched.documents[candidate & LOW_HALF]
        full, coarse = searched.token_scores(document), searched.scores[document.centroids]
        best = (coarse == coarse.max(axis=0)) & (
            coarse > searched.lanes("bars") + 1 / searched.unit
        )
        least, most = (
            np.maximum(
                np.where(counted, full, -np.inf).max(axis=0), floors + searched.topic(document)
            ).sum()
            for counted in (best, promising[document.centroids])
        )
        assert least - searched.slack <= sifted / searched.unit <= most + searched.slack


@widths
@lengths
@pytest.mark.parametrize("reach", [0.0, 1e3])
def test_refining_is_maxsim_of_the_decoded_vectors(searched, reach):
    searched.run(reach=reach, scan=False)
    estimates = searched.scratch.shortlist.estimates[: len(searched.rows)]
    by_row = {searched.documents[n].row: searched.documents[n] for n in searched.credits}
    assert sorted(searched.rows) == sorted(by_row) and (np.diff(estimates) <= 1e-5).all()
    for document, estimate in zip(map(by_row.get, searched.rows), estimates, strict=True):
        full = searched.token_scores(document)
        assert estimate <= full.max(axis=0).sum() + searched.slack
        if not reach:  # only the tokens whose centroid is best in some lane are sure to count
            full = full[
                searched.scores[document.centroids].argmax(axis=0), np.arange(searched.tokens)
            ][None]
        assert estimate >= full.max(axis=0).sum() - searched.slack


@pytest.mark.parametrize(("width", "tokens"), [(12, 32)])
def test_sifting_stops_once_the_top_is_far_above_the_later_half(searched):
    searched.run(fewest=8, depth=2, confidence=1.0, patience=1.0)
    sifted = searched.scratch.shortlist.sifted[: len(searched.candidates)]

    def is_enough(count):
        later = sifted[count // 2 : count]
        return np.sort(sifted[:count])[-2] >= later.mean() + later.std(ddof=1)

    assert searched.status == DONE and len(sifted) < len(searched.credits)
    assert is_enough(len(sifted)) and not any(map(is_enough, range(8, len(sifted), 4)))


@pytest.mark.parametrize(("width", "tokens"), [(12, 32)])
def test_only_allowed_rows_that_are_still_in_their_slab_are_candidates(searched):
    searched.index.slabs["first_row"][0] = 30
    searched.run(allowed=0b10101010)
    reached = [searched.documents[n].row for n in searched.credits]
    assert set(searched.rows) == {row for row in reached if row % 2 and row >= 30} != set()


@pytest.mark.parametrize(("width", "tokens"), [(12, 32)])
@pytest.mark.parametrize("name", ["centroids", "graph", "lists", "topics", "codes"])
def test_chunks_without_an_address_are_asked_for_and_never_read(searched, name):
    searched.run(scan=False)
    expected, centroids, missing = searched.rows, searched.made.centroids, searched.scratch.missing
    tables = {"centroids": centroids.vectors.addresses, "graph": centroids.neighbours.addresses}
    table = (tables | searched.segments[0].tables)[name]
    addresses, searched.rows = table.copy(), None
    table[:] = 0
    for _ in range(len(table) + 1):
        missing[0] = 0
        searched.run(scan=False)
        asked = (missing[1 : missing[0] + 1] - table.ctypes.data) // 8
        if not len(asked):
            break
        assert not table[asked].any()
        table[asked] = addresses[asked]
    assert searched.rows == expected and table.any()


@pytest.mark.parametrize(("width", "tokens"), [(12, 32)])
@pytest.mark.parametrize("left", [0, 1])
def test_documents_whose_slab_has_gone_are_no_candidates(searched, left):
    searched.index = searched.index._replace(slabs=searched.index.slabs[left : left + 1])
    searched.run()
    held = {document.row for document in searched.segments[left].documents}
    assert (
        set(searched.rows) == held & {searched.documents[n].row for n in searched.credits} != set()
    )
