"""The database against brute force, with default settings unless a test says otherwise."""

import numpy as np
import pytest
from oracle import (
    Language,
    as_truth,
    assert_exact,
    maxsim,
    ranks_right,
    recall,
    recall_of,
    used_the_index,
)

import tachiomdb
from tachiomdb import Document, SearchSettings
from tachiomdb.engine import limits
from tachiomdb.engine.search import tuning

DOCUMENTS = 1300  # enough to train with default limits


def check_against_brute_force(con, language, documents, **asked):
    assert con.load(documents) == len(documents)
    assert con.stats().segments and not con.stats().tail_documents
    truth, query = as_truth(documents), language.query()
    assert_exact(con.search(query, exact=True).fetchall(), query, truth, 10)
    assert recall(con, language, truth, **asked) >= 0.98


@pytest.mark.parametrize("dimension", [1, 96, 130, 1024])
def test_dimensions(con, dimension):
    language = Language(dimension)
    check_against_brute_force(con, language, language.documents(DOCUMENTS))


@pytest.mark.parametrize(("noise", "served_by"), [(0.2, "index"), (0.4, "either")])
def test_few_dimensions(con, noise, served_by):
    """With more noise the words overlap, and exact scoring often steps in."""
    language = Language(6, noise=noise)
    check_against_brute_force(con, language, language.documents(DOCUMENTS), served_by=served_by)


def test_the_largest_dimension(con, small_limits):
    language = Language(4096, words=50)
    check_against_brute_force(con, language, language.documents(200, tokens=10))


@pytest.mark.parametrize("scale", [1e-9, 0.01, 30, 1e9])
def test_scaled_vectors(con, scale):
    language = Language(scale=scale)
    check_against_brute_force(con, language, language.documents(DOCUMENTS))


@pytest.mark.parametrize("kind", ["none", "one for all", "random", "unique", "mixed", "few none"])
def test_without_useful_token_ids(con, language, kind):
    def token_ids(document):
        count, number = len(document.vectors), document.id
        return {
            "none": None,
            "one for all": np.full(count, 7),
            "random": language.rng.integers(0, 1000, count),
            "unique": np.arange(count) + 100 * number,
            "mixed": document.token_ids if number % 2 else None,
            "few none": document.token_ids if number % 100 else None,
        }[kind]

    documents = [d._replace(token_ids=token_ids(d)) for d in language.documents(DOCUMENTS)]
    # Common words are then told apart less well, and half of their queries are scored exactly.
    check_against_brute_force(con, language, documents, served_by="either")
    assert recall(con, language, as_truth(documents), rare=True) >= 0.98


def test_vectors_without_any_structure(con):
    language = Language(64, noise=100, scale=0.01)
    check_against_brute_force(con, language, language.documents(DOCUMENTS), served_by="exact")


@pytest.mark.parametrize("seed", [0, 1])
def test_one_query_token_among_vectors_without_any_structure(con, seed):
    language = Language(128, noise=100, scale=0.01, seed=seed)
    documents = [Document(number, language.query(16)) for number in range(3000)]
    con.load(documents)
    assert recall(con, language, as_truth(documents), tokens=1, served_by="exact") >= 0.98


def test_vectors_far_from_the_origin(con, language):
    language.words += 3
    documents = language.documents(DOCUMENTS)
    # Gather then says little, and exact scoring steps in unless the candidates are fixed.
    check_against_brute_force(con, language, documents, served_by="either")
    fixed = SearchSettings(k_docs_to_score=300)
    assert recall(con, language, as_truth(documents), settings=fixed) >= 0.98


def test_documents_of_very_different_norms(con, language):
    documents = language.documents(DOCUMENTS)
    scaled = [d._replace(vectors=d.vectors * language.rng.lognormal(0, 1)) for d in documents]
    check_against_brute_force(con, language, scaled)


def test_documents_of_one_token(con, language, small_limits):
    documents, fixed = language.documents(3000, tokens=1), SearchSettings(k_docs_to_score=1000)
    check_against_brute_force(con, language, documents, served_by="either")
    assert recall(con, language, as_truth(documents), settings=fixed) >= 0.98


def test_one_clustered_vector_per_document_is_served_by_the_index(con):
    language = Language(96, words=300, noise=0.7)
    documents = [Document(number, language.rare_query(1)) for number in range(34_000)]
    check_against_brute_force(con, language, documents, tokens=1, rare=True, queries=10)


def test_a_query_of_words_with_many_centroids_each(con):
    language = Language(96, words=5000)
    check_against_brute_force(con, language, language.documents(6000), served_by="either")


def test_where_gather_says_little_a_large_collection_is_not_scored_whole(con, monkeypatch):
    language = Language(64, noise=100, scale=0.01)
    con.load(language.documents(DOCUMENTS))
    monkeypatch.setattr(tuning, "TUNING", tuning.TUNING._replace(most_tokens=6000))
    monkeypatch.setattr(tuning, "choose_stages", tuning.choose_stages.__wrapped__)
    cursor = con.search(language.query(), effort=0.5)
    counts = {stage.name: stage.candidates for stage in cursor.stages}
    assert cursor.rowcount == 10 and "exact" not in counts and counts["refine"] < DOCUMENTS / 2


def test_one_unclustered_vector_per_document(con):
    language = Language(64, noise=100, scale=0.01)
    documents = [Document(number, language.query(1)) for number in range(34_000)]
    check_against_brute_force(con, language, documents, tokens=1, queries=3, served_by="exact")


@pytest.mark.parametrize("comes", ["with the rest", "later"])
@pytest.mark.parametrize("scale", [10, 1e5])
def test_a_huge_document_leaves_the_rest_to_the_index(con, language, comes, scale, monkeypatch):
    monkeypatch.setattr(limits, "SEAL_TOKENS", 1)
    documents, huge = language.documents(DOCUMENTS), language.document("huge")
    huge = huge._replace(vectors=scale * huge.vectors)
    con.load([huge, *documents] if comes == "with the rest" else documents)
    con.upsert_many([huge] if comes == "later" else [])
    assert con.stats().tail_documents == 0
    for query in (language.rare_query() for _ in range(10)):
        cursor, exact = con.search(query), con.search(query, exact=True).fetchall()
        assert used_the_index(cursor, DOCUMENTS) and exact[0].id == "huge"
        assert cursor.fetchone() == exact[0] and len(set(cursor) & set(exact)) >= 8
    con.delete("huge")
    assert recall(con, language, as_truth(documents), rare=True) >= 0.98


def test_several_full_segments(con, language, monkeypatch):
    monkeypatch.setattr(limits, "SEGMENT_DOCUMENTS", 500)
    check_against_brute_force(con, language, language.documents(DOCUMENTS))
    assert con.stats().segments == 3


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    language = Language()
    documents = language.documents(4000, tokens=12)
    path = tmp_path_factory.mktemp("loaded") / "test.tdb"
    with tachiomdb.connect(path) as con:
        con.load(documents)
        yield con, language, as_truth(documents)


@pytest.mark.parametrize("walk", [False, True])
@pytest.mark.parametrize("tokens", [1, 33, 300])
def test_query_lengths(loaded, tokens, walk, monkeypatch):
    if walk:
        monkeypatch.setattr(limits, "SCAN_VALUES", 0)
    assert recall(*loaded, tokens=tokens, rare=tokens == 1) >= 0.98
    if tokens == 1:  # one common word ties in so many documents that exact scoring may step in
        assert recall(*loaded, tokens=1, served_by="either") >= 0.98


@pytest.mark.parametrize("k", [1, 100, 1000, 4001, 10**30])
def test_any_k(loaded, k):
    served_by = {1: "index", 100: "either"}.get(k, "exact")
    assert recall(*loaded, k=k, queries=3, served_by=served_by) >= 0.98
    if k == 100:
        assert (
            recall(*loaded, k=k, queries=3, settings=SearchSettings(k_docs_to_score=1000)) >= 0.98
        )


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("trained", [False, True])
def test_tiny_collections(con, language, count, trained):
    documents, query = language.documents(count), language.query()
    con.load(documents)
    if trained:
        con.recluster()
    assert bool(con.stats().centroids) == (trained and count > 0)
    assert_exact(con.search(query).fetchall(), query, as_truth(documents), 10)


@pytest.mark.parametrize("odd_ids", ["own", "shared", "none"])
@pytest.mark.parametrize("odd_comes", ["with the rest", "later"])
def test_one_odd_document_among_identical_ones(con, language, odd_ids, odd_comes, monkeypatch):
    monkeypatch.setattr(limits, "SEAL_TOKENS", 1)
    ids = None if odd_ids == "none" else np.arange(8)
    usual, unusual = language.say(np.arange(8)), language.say(np.arange(8, 16))
    documents = [Document(number, usual, ids) for number in range(5000)]
    odd = Document("odd", unusual, ids + 8 if odd_ids == "own" else ids)
    con.load([*documents, odd] if odd_comes == "with the rest" else documents)
    con.upsert_many([odd] if odd_comes == "later" else [])
    assert con.stats().tail_documents == 0
    assert [hit.id for hit in con.search(unusual)] == ["odd", *range(9)]
    assert [hit.id for hit in con.search(usual)] == list(range(10))


@pytest.mark.parametrize("count", [0, 1, 50, 2500, 3500])
def test_ids_limit_the_search(loaded, count):
    con, language, truth = loaded
    chosen, query = language.rng.permutation(4000)[:count], language.query()
    ids, among = [*chosen, *chosen[:3], "unknown"], {n: truth[n] for n in chosen.tolist()}
    served_by = "index" if count == 3500 else "exact"
    assert recall_of(con, [query], among, served_by=served_by, ids=ids) >= 0.9


def test_effort_and_settings_change_recall_but_no_promise(loaded):
    con, language, truth = loaded
    queries, narrow = (
        [language.query() for _ in range(10)],
        SearchSettings(k_centroids=1, k_docs_to_score=1),
    )

    def share(**options):
        found = con.search_many(queries, **options)
        return np.mean([ranks_right(h, q, truth, 10) for h, q in zip(found, queries, strict=True)])

    assert share(settings=narrow) < share(effort=0.1) <= share(effort=10) == 1
    assert share(settings=SearchSettings(alpha=0, ef_search=40)) < 1


@pytest.mark.parametrize("count", [10, 77, 1000])
def test_k_docs_to_score_refines_that_many(loaded, count):
    con, language, _ = loaded
    cursor = con.search(language.query(), settings=SearchSettings(k_docs_to_score=count))
    assert {stage.name: stage.candidates for stage in cursor.stages}["refine"] == count


def test_search_many_equals_search(loaded):
    con, language, _ = loaded
    queries = [language.query(tokens) for tokens in (3, 40, 8) * 20]
    expected = [con.search(query, 5).fetchall() for query in queries]
    assert con.search_many(queries, 5, threads=4) == con.search_many(iter(queries), 5) == expected
    assert con.search_many([]) == []


def test_the_same_hits_after_reopening(path, language):
    queries = [language.query() for _ in range(20)]
    with tachiomdb.connect(path) as con:
        con.load(language.documents(DOCUMENTS))
        before = con.search_many(queries)
    with tachiomdb.connect(path, readonly=True) as con:
        assert con.search_many(queries) == before


def test_float16_scores_have_float16_precision(path):
    language = Language(scale=1e6)
    documents, query = language.documents(DOCUMENTS), language.query(40)
    with tachiomdb.connect(path, vectors="float16") as con:
        check_against_brute_force(con, language, documents)
        for hit in con.search(query):
            assert hit.score == pytest.approx(maxsim(query, documents[hit.id].vectors), rel=2e-4)


def test_a_filter_that_shuns_the_best_documents_is_searched_deeper(con):
    language = Language(words=4000)
    con.load(documents := language.documents(6000))
    query = language.say(language.rng.integers(20, 500, 8))
    stored = {d.id: con.get(d.id).vectors for d in documents}
    ranked = sorted(stored, key=lambda key: -maxsim(query, stored[key]))

    def scored(cursor):
        return sum(s.candidates for s in cursor.stages if s.name in ("rescore", "exact"))

    unrelated, shunning = (con.search(query, ids=ids) for ids in (ranked[::2], ranked[500:]))
    assert scored(unrelated) < 100 <= scored(shunning)
    assert len({hit.id for hit in shunning} & set(ranked[500:510])) >= 9


@pytest.mark.parametrize("stored_as", ["compact", "float16"])
def test_vectors_that_share_a_large_mean_are_ranked_by_what_differs(path, stored_as):
    language = Language(128, words=3000, noise=0.6)

    def crowded(vectors):
        vectors[:, [9, 100]] += 4, -5
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    documents = [d._replace(vectors=crowded(d.vectors)) for d in language.documents(DOCUMENTS)]
    with tachiomdb.connect(path, vectors=stored_as) as con:
        con.load(documents)
        found = []
        for query in (crowded(language.query(16)) for _ in range(20)):
            best = sorted(documents, key=lambda d: -maxsim(query, d.vectors))[:10]
            found.append(len({hit.id for hit in con.search(query)} & {d.id for d in best}))
    assert np.mean(found) >= 9.7
