import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Language

from tachiomdb.index import allocation, postings, sampling, tac
from tachiomdb.index.byte_vectors import ByteVectors
from tachiomdb.index.kmeans import kmeans
from tachiomdb.index.pq import Codebook, normalise, train_codes
from tachiomdb.index.workers import Workers


def test_allocation_follows_the_four_steps():
    counts = np.array([5, 127, 128, 255, 256, 400, 10_000, 40_000, 10_000])
    spreads = np.array([1, 1, 1, 1, 0.001, 100, 1, 1, 2])
    allocated = allocation.allocate(counts, spreads, budget=120)
    assert allocated.tolist() == [1, 1, 2, 2, 4, 400 // 39, 20, 40, 40]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 10**6), st.floats(0, 1e6)), min_size=1, max_size=30),
    st.integers(1, 10**5),
)
def test_allocation_meets_the_budget_unless_a_bound_forbids(tokens, budget):
    counts, spreads = map(np.array, zip(*tokens, strict=True))
    fewest, most = allocation.bounds(counts)
    allocated = allocation.allocate(counts, spreads, budget)
    assert (fewest <= allocated).all() and (allocated <= most).all()
    assert allocated.sum() == np.clip(budget, fewest.sum(), most.sum())


def test_kmeans_clusters_each_group_by_itself():
    points = np.eye(8, dtype=np.float32)
    vectors = points[[0] * 50 + [1] + [2] * 9 + [3, 4, 5] * 20]
    centroids, radii, found = kmeans(vectors, np.array([51, 9, 60]), np.array([2, 4, 3]), seed=0)
    assert found.tolist() == [2, 1, 3] and not radii.any()
    for group, expected in zip(np.split(centroids, [2, 3]), ([0, 1], [2], [3, 4, 5]), strict=True):
        np.testing.assert_allclose(group[np.argsort(group.argmax(axis=1))], points[expected])


def cluster(vectors, tokens, threads=1):
    sample = sampling.Sample(
        ByteVectors.quantise(vectors), tokens, np.ones(len(tokens), np.float32)
    )
    return tac.cluster(sample, Workers(threads))


def test_each_token_gets_its_own_centroids_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(tac, "BATCH_VALUES", 32 * 1000)
    language = Language(words=300)
    tokens = language.rng.integers(0, 300, 20_000)
    vectors = language.say(tokens)
    alone, together = cluster(vectors, tokens), cluster(vectors, tokens, threads=3)
    np.testing.assert_array_equal(alone.centroids.values, together.centroids.values)
    assert len(alone.vocabulary.routers) == 0
    nearest_word = ((alone.centroids.decode() + alone.mean) @ language.words.T).argmax(axis=1)
    owners = np.repeat(alone.vocabulary.tokens, np.diff(alone.starts))
    assert np.mean(nearest_word == owners) > 0.99


@pytest.mark.parametrize("kind", ["none", "constant", "random", "unique"])
def test_useless_token_ids_get_stand_ins(kind):
    language, count = Language(), 20_000
    vectors = language.say(language.token_ids(count))
    tokens = {
        "none": np.full(count, tac.NO_TOKEN),
        "constant": np.full(count, 7),
        "random": language.rng.integers(0, 500, count),
        "unique": np.arange(count),
    }[kind]
    clustering = cluster(vectors, tokens)
    groups = clustering.vocabulary.route(vectors - clustering.mean, tokens)
    assert len(clustering.vocabulary.routers) > 5
    assert set(groups) <= set(range(len(clustering.vocabulary.routers)))


def test_sampling_is_bounded_and_keeps_rare_tokens_whole():
    counts = (10**8 / np.arange(1, 30_000) ** 1.5).astype(np.int64) + 1
    rates = sampling.sampling_rates(counts, 128)
    assert 0.8 * sampling.SAMPLE_VECTORS < counts @ rates <= sampling.SAMPLE_VECTORS
    assert (rates[counts < 100] == 1).all()


def test_pq_keeps_most_of_a_direction():
    directions = np.random.default_rng(0).standard_normal((5000, 32), np.float32)
    normalise(directions)
    book = train_codes(directions, Workers(2))
    decoded = book[np.arange(8), Codebook.of(book).encode(directions)].reshape(-1, 32)
    assert ((decoded - directions) ** 2).sum(axis=1).mean() < 0.11


@pytest.mark.parametrize("first", [0, 70_000])
@pytest.mark.parametrize("centroids", [3, 1000, 1 << 20])
def test_inverted_lists_hold_each_pair_once_and_stay_small(centroids, first):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 40)
    labels = rng.integers(0, centroids, lengths.sum())
    lists = postings.invert(postings.document_pairs(labels, lengths, first), centroids, first + 40)
    found = zip(*np.divmod(np.concatenate(list(lists.pairs())), 1 << 20), strict=True)
    documents = first + np.repeat(np.arange(40), lengths)
    assert list(found) == sorted(set(zip(labels, documents, strict=True)))
    assert len(lists.buckets) <= 2 * len(labels) + 1
    assert lists.values.itemsize == (2 if (centroids, first) == (3, 0) else 4)
