"""Pages of hits and scans, from a file and from shards."""

import numpy as np
import pytest
from oracle import Language
from test_hybrid import spelled
from test_sharded import Direct, with_texts

import tachiomdb
from tachiomdb import DataError, Document
from tachiomdb.engine.search.pages import Groups, page_of

SCOPES = [
    {},
    {"where": {"n": {"$lt": 7}}},
    {"group_by": "n"},
    {"group_by": "tags", "where": {"n": {"$gt": 2}}},
]


@pytest.fixture(params=["file", "shards"])
def store(request, tmp_path, small_limits):
    is_file = request.param == "file"
    opened = tachiomdb.connect(":memory:") if is_file else Direct(tmp_path / "s", 3).connect()
    with opened as con:
        con.load(with_texts(Language(noise=1.0), 300))
        yield con


def all_pages(con, query, k, **options):
    pages = [con.search(query, k, **options).fetchall()]
    while len(pages[-1]) == k:
        pages.append(con.search(query, k, offset=k * len(pages), **options).fetchall())
    return [hit for page in pages for hit in page]


@pytest.mark.parametrize("mode", ["semantic", "keyword", "hybrid"])
def test_pages_hold_each_hit_once_and_exact_ones_join(store, language, mode):
    for scope in SCOPES:
        tokens = language.token_ids(8)
        query, options = language.say(tokens), {"mode": mode, **scope}
        if mode != "semantic":
            options["keywords"] = " ".join(spelled(tokens))
        whole = store.search(query, 1000, exact=True, **options).fetchall()
        assert len(whole) > 9 and all_pages(store, query, 9, exact=True, **options) == whole

        hits = all_pages(store, query, 9, effort=0.05, **options)
        assert hits[:9] == store.search(query, 9, effort=0.05, **options).fetchall()
        field = scope.get("group_by")
        values = [v for hit in hits for v in set(np.ravel(hit.metadata.get(field, hit.id)))]
        assert len(values) == len(set(values)) and len({hit.id for hit in hits}) == len(hits)
        assert field == "tags" or len(hits) == len(whole)
        (second,) = store.search_many([query], 9, offset=9, effort=0.05, **options)
        assert second == hits[9:18]


@pytest.mark.parametrize("grouped", [False, True])
def test_pages_of_a_ranking_that_changes_with_its_depth(grouped):
    def find(seen, where, count):
        noise = np.random.default_rng(count).normal(size=200)
        order = [key for key in np.argsort(np.arange(200) + 20 * noise).tolist() if key not in seen]
        return [(key, -key, {"half": key // 2}) for key in order[:count]]

    def page(offset):
        plain = lambda count: [(key, score) for key, score, _ in find([], None, count)]  # noqa: E731
        return page_of(Groups(find, "half").best if grouped else plain, 7, offset, is_exact=False)

    keys = [key // (1 + grouped) for offset in range(0, 210, 7) for key, _ in page(offset)]
    assert sorted(keys) == list(range(200 // (1 + grouped)))
    assert page(3) == (page(0) + page(7))[3:10]


def test_offsets_that_are_far_or_wrong(store, language):
    for exact in (False, True):
        assert store.search(language.query(), offset=10**30, exact=exact).fetchall() == []
    for offset in (-1, 1.5, None, True):
        with pytest.raises(DataError, match="offset must be an integer of at least 0"):
            store.search(language.query(), offset=offset)


def test_a_scan_gives_the_vectors_that_get_does(store, language):
    store.upsert_many([*language.documents(3, first=500), Document("bare", language.query())])
    scan = store.scan({"n": {"$ne": 3}}, vectors=True)
    store.delete(range(100, 200))
    found = scan.fetchall()
    assert [document.id for document in found] == [d.id for d in store.scan({"n": {"$ne": 3}})]
    for document in found:
        np.testing.assert_equal(tuple(document), tuple(store.get(document.id)))
