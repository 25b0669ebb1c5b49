"""The kernels of stored copies against NumPy. test_targets.py runs these again too."""

import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from test_kernels import as_query, normal, rounded_to_8_bits

from tachiomdb.engine.parts.codecs import CODECS
from tachiomdb.engine.parts.generation import mean_decoder
from tachiomdb.index.byte_vectors import ByteVectors, starts_of
from tachiomdb.index.coding import Codes
from tachiomdb.index.grid import Grid, choose_grid, in_whole_numbers, whole_mean
from tachiomdb.kernels import compiled
from tachiomdb.kernels.layout import (
    CODES_AS_FLOAT16,
    CODES_AS_INT8,
    SEGMENT,
    SLAB,
    Centroids,
    Decoder,
    Floats,
    Index,
    Rescoring,
    paged,
)
from tachiomdb.kernels.spaces import Capacity, empty_decoding, empty_scratch
from tachiomdb.storage.copies import copy_address, header_alone
from tachiomdb.storage.readahead import address_of

widths = pytest.mark.parametrize("width", [4, 12, 128, 260])
lengths = pytest.mark.parametrize("tokens", [1, 32, 45])
LENGTHS = np.array([1, 2, 3, 4, 5, 67])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def decoded(decoder, places, lengths):
    vectors = np.empty((lengths.sum(), len(decoder.mean)), np.float32)
    steps, token_ids = np.empty(len(vectors), np.float32), np.empty(len(vectors), np.int64)
    compiled.decode_copies(decoder, places, empty_decoding(vectors.shape[1], 67), vectors, steps)
    compiled.read_token_ids(places, token_ids)
    return Floats(vectors, steps, token_ids)


def in_the_tail(documents, stored_as):
    values = [CODECS[stored_as].tail_copy(document, None) for document in documents]
    places = np.array([[copy_address(value), 0, 0, 0, 0] for value in values])
    decoder = mean_decoder(np.zeros(documents[0].shape[1], np.float32))
    lengths = np.array([len(document) for document in documents])
    return SimpleNamespace(**locals(), floats=decoded(decoder, places, lengths))


def scores_of(stored, vectors):
    scores, space = np.empty(len(stored.places)), empty_decoding(vectors.shape[1], 67)
    compiled.score_copies(stored.decoder, stored.places, vectors, as_query(vectors), space, scores)
    return scores


def maxsims(stored, vectors, picking=None):
    documents = np.split(stored.floats.vectors.astype(float), starts_of(stored.lengths)[1:-1])
    picking = vectors if picking is None else picking
    return [(own[(own @ picking.T).argmax(axis=0)] * vectors).sum() for own in documents]


def test_every_finite_float16_is_kept_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    vectors = halves[np.isfinite(halves)].reshape(-1, 64).astype(np.float32)
    np.testing.assert_array_equal(in_the_tail([vectors], "float16").floats.vectors, vectors)


def test_float16_rounds_as_numpy_does_and_errs_at_right_angles(rng):
    vectors = normal(rng, 200, 64) * np.logspace(-10, 0, 64, dtype=np.float32)
    scales = np.ldexp(np.float32(1), np.frexp(np.abs(vectors).max(axis=1))[1] - 15)[:, None]
    expected = (vectors / scales).astype(np.float16) * scales
    squares, along = ((np.float64(vectors) * v).sum(axis=1)[:, None] for v in (vectors, expected))
    found = in_the_tail([vectors], "float16").floats.vectors
    np.testing.assert_allclose(found, expected * squares / along, rtol=1e-6)


@widths
@lengths
@pytest.mark.parametrize("stored_as", ["int8", "float16"])
def test_scoring_a_plain_copy_is_maxsim(rng, width, tokens, stored_as):
    vectors = normal(rng, tokens, width)
    stored = in_the_tail([normal(rng, length, width) for length in LENGTHS], stored_as)
    expected = maxsims(stored, vectors, rounded_to_8_bits(vectors) if stored_as == "int8" else None)
    np.testing.assert_allclose(scores_of(stored, vectors), expected, rtol=1e-4, atol=1e-4)


def test_the_largest_products_do_not_saturate():
    for sign in (1, -1):
        ones = np.ones((1, 4096), np.float32)
        stored = in_the_tail([np.concatenate([sign * ones, 0.9 * sign * ones])], "int8")
        assert scores_of(stored, ones)[0] == pytest.approx(
            4096 if sign > 0 else -0.9 * 4096, rel=1e-5
        )


def sealed(rng, width, stored_as, error=0.1, coded=True, sizes=1):
    """Documents near what random codes predict, over 20 trained centroids and 3 side ones."""
    count, root = LENGTHS.sum(), np.float32(np.sqrt(width))
    trained, side = (ByteVectors.quantise(normal(rng, n, width) / root) for n in (20, 3))
    book, mean = normal(rng, width // 4, 256, 4) / root, normal(rng, width) / root
    labels, steps = rng.integers(0, 23, count), rng.integers(0, 256, count)
    tags = (labels << 8 | steps).astype(np.uint32)
    codes = Codes(tags, rng.integers(0, 256, (count, width // 4), np.uint8), side)
    residuals = book[np.arange(width // 4), codes.codes].reshape(count, -1) * 0.002 * steps[:, None]
    predicted = np.concatenate([trained.decode(), side.decode()])[labels] + mean + residuals
    original = ((predicted + error * normal(rng, count, width) / root) * sizes).astype(np.float32)
    whole, unit = in_whole_numbers(book, 127)
    whole_codes = whole.astype(np.int8).view(np.int32).ravel()
    decoder = Decoder(
        *(trained.paged, trained.scales, side.paged, side.scales, paged(book), 0.002, mean),
        *(whole_codes, 0.002 * float(unit), whole_mean(mean)),
    )
    token_ids = np.concatenate([np.full(n, -1 if n == 2 else 300 ** (n % 8)) for n in LENGTHS])
    settled = Floats(original.copy(), np.zeros(count, np.float32), token_ids)
    CODECS[stored_as].settle(settled, np.array([len(settled.steps)]), Grid(mean, 0.1))
    copies = CODECS[stored_as].sealed_copies(settled, LENGTHS, codes if coded else None, decoder)
    firsts = starts_of(LENGTHS)[:-1]
    places = np.zeros((len(LENGTHS), 5), np.int64)
    places[:, 0], places[:, 3] = list(map(address_of, copies)), LENGTHS
    places[:, 1] = (
        codes.codes.ctypes.data + firsts * (width // 4) if coded else address_of(decoder.whole_mean)
    )
    places[:, 2] = (tags.ctypes.data + 4 * firsts) * coded
    return SimpleNamespace(**locals(), lengths=LENGTHS, floats=decoded(decoder, places, LENGTHS))


@widths
@pytest.mark.parametrize("coded", [True, False])
@pytest.mark.parametrize("error", [0, 0.1, 30])
@pytest.mark.parametrize("sizes", [1, np.logspace(-12, 11, LENGTHS.sum())[:, None]])
def test_a_grid_copy_decodes_to_exactly_what_was_settled(rng, width, coded, error, sizes):
    stored = sealed(rng, width, "compact", error, coded, sizes)
    for found, settled in zip(stored.floats, stored.settled, strict=True):
        np.testing.assert_array_equal(found, settled)


@widths
def test_settling_rounds_to_a_grid_with_no_error_along_the_vector(rng, width):
    stored = sealed(rng, width, "compact")
    (vectors, steps, _), original = stored.settled, stored.original.astype(float)
    lengths = np.linalg.norm([original, original - stored.mean], axis=2).min(axis=0)
    np.testing.assert_allclose(steps, 0.1 * lengths / np.sqrt(width), rtol=0.15)
    np.testing.assert_allclose(
        vectors / steps[:, None], np.rint(vectors / steps[:, None]), atol=1e-3
    )
    assert (np.linalg.norm(vectors - original, axis=1) < 0.06 * lengths).all()
    np.testing.assert_allclose((vectors * original).sum(1), (original**2).sum(1), rtol=1e-4)


def test_a_good_prediction_makes_the_copy_small(rng):
    bits = [
        8 * sum(map(len, sealed(rng, 128, "compact", *how).copies)) / LENGTHS.sum() / 128
        for how in ((0.2,), (0.2, False))
    ]
    assert bits[0] < 3.9 and 5.4 < bits[1] < 6.4


def test_a_grid_copy_has_the_same_bytes_on_every_processor():
    """By formula. The digest was taken on x86-64, and must never change."""
    width, count = 36, 50
    values = (np.arange(count * width).reshape(count, width) ** 2 % 1021 - 510) / 512
    trained = ByteVectors(
        (np.arange(4 * width).reshape(4, width) * 7 % 256).astype(np.uint8),
        np.full(4, 0.01, np.float32),
    )
    whole_codes, mean = (
        np.arange(9 * 256, dtype=np.int32) * 0x01030507 // 0x1000,
        values[0].astype(np.float32),
    )
    decoder = mean_decoder(mean)._replace(
        centroids=trained.paged, scales=trained.scales, whole_codes=whole_codes, code_unit=1e-5
    )
    tags = (np.arange(count) % 4 << 8 | np.arange(count) * 5).astype(np.uint32)
    codes = Codes(
        tags, (np.arange(count * 9) % 256).astype(np.uint8).reshape(count, 9), trained[:0]
    )
    vectors = np.rint((trained.decode()[np.arange(count) % 4] + mean + values / 8) * 64) / 64
    floats = Floats(
        vectors.astype(np.float32), np.full(count, 1 / 64, np.float32), np.arange(count)
    )
    (copy,) = CODECS["compact"].sealed_copies(floats, np.array([count]), codes, decoder)
    assert (len(copy), zlib.crc32(copy)) == (1450, 2387229467)


@widths
def test_without_a_copy_a_vector_is_its_prediction_at_its_true_length(rng, width):
    stored = sealed(rng, width, "none", sizes=rng.uniform(0.5, 2, (LENGTHS.sum(), 1)))
    true, predicted = (
        np.linalg.norm(v, axis=1, keepdims=True) for v in (stored.original, stored.predicted)
    )
    np.testing.assert_allclose(
        stored.floats.vectors, stored.predicted * true / predicted, rtol=0.015, atol=1e-6
    )


@widths
def test_format_1_without_a_copy_gives_its_codes_in_the_old_precision(rng, width):
    stored = sealed(rng, width, "none")
    for kind, rounded in ((CODES_AS_INT8, rounded_to_8_bits), (CODES_AS_FLOAT16, np.float16)):
        stored.places[:, 0] = address_of(header := header_alone(kind))
        found = decoded(stored.decoder, stored.places, LENGTHS).vectors
        assert header and np.isclose(found, rounded(stored.predicted), 1e-5, 1e-7).mean() > 0.99


def rescored(stored, vectors, estimates=(), k=1):
    decoder, links = stored.decoder, np.zeros((20, 1), np.uint32)
    centroids = Centroids(*decoder[:4], paged(links), np.empty(0, np.uint32), 4.0)
    longest_code = float(np.linalg.norm(stored.book, axis=2).max())
    parts = np.empty(0, SEGMENT), np.empty(0, SLAB), 0
    starts, radii = np.array([0, 20]), np.zeros(20, np.float32)
    index = Index(centroids, decoder, starts, radii, 0.0, 1.0, longest_code, *parts)
    query = as_query(vectors)
    scratch = empty_scratch(len(query.blocks), vectors.shape[1], Capacity(23, 0, 67))
    unit = compiled.find_centroids(centroids, query, False, 1, 1, scratch.walk, scratch.missing)
    heap, scores = np.full(k, -np.inf), np.empty(len(stored.places))
    task = Rescoring(unit, np.array(estimates, float), k, 2.0, heap, scores)
    return scores[: compiled.rescore(index, stored.places, vectors, query, task, scratch)]


@widths
@lengths
@pytest.mark.parametrize("stored_as", ["compact", "none"])
def test_decoding_all_or_only_the_contenders_is_maxsim(rng, width, tokens, stored_as):
    stored = sealed(rng, width, stored_as)
    vectors = normal(rng, tokens, width) * rng.uniform(0.1, 3, (tokens, 1)).astype(np.float32)
    whole = scores_of(stored, vectors)
    np.testing.assert_allclose(whole, maxsims(stored, vectors), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(rescored(stored, vectors, k=6), whole)


def test_rescoring_leaves_out_only_what_cannot_reach_the_top(rng):
    stored, vectors = sealed(rng, 128, "compact"), normal(rng, 32, 128)
    stored.places = stored.places[::-1].copy()
    whole, scores = scores_of(stored, vectors), rescored(stored, vectors)
    assert scores[0] == whole.max() and scores[-1] == -np.inf


def test_rescoring_stops_once_estimates_cannot_reach_the_top(rng):
    one, sizes = np.ones((1, 4), np.float32), [9, 8, 7, 3, 2]
    stored, tail = sealed(rng, 4, "none"), in_the_tail([size * one for size in sizes], "int8")
    stored.places = tail.places
    scores = rescored(stored, one, [4 * size - 100 for size in sizes], k=3)
    np.testing.assert_allclose(scores, [36, 32, 28], rtol=1e-5)


@pytest.mark.parametrize(("noise", "precision"), [(9, 0.11), (0.3, 0.04), (0.01, 0.02), (0, 0.02)])
def test_tighter_clusters_get_a_finer_grid(rng, noise, precision):
    vectors = normal(rng, 50, 64)[rng.integers(0, 50, 5000)] + noise * normal(rng, 5000, 64)
    assert choose_grid(vectors + 3).precision == pytest.approx(precision, rel=0.1)
