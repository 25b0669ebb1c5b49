"""Filters, against a plain Python reference."""

import tempfile
from collections import Counter
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pytest
import reference_filters as reference
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracle import as_truth, maxsim, recall, recall_of, tolerance
from reference_filters import LONG, matches

import tachiomdb
from tachiomdb import DataError, Document
from tachiomdb.engine import limits
from tachiomdb.engine.search import filters
from tachiomdb.storage import fields, records
from tachiomdb.storage.runs import Wanted

EYE = np.eye(4, dtype=np.float32)
ids = st.integers(0, 7)
changes = st.one_of(
    st.tuples(st.sampled_from(["upsert", "update"]), ids, reference.metadata),
    st.tuples(st.just("delete"), ids, st.none() | reference.filters),
)
steps = st.one_of(
    st.tuples(st.sampled_from(["commit", "roll back"]), st.lists(changes, min_size=1, max_size=4)),
    st.tuples(st.sampled_from(["maintain", "compact"]), st.just([])),
)


def change(con, model, verb, key, argument):
    if verb == "upsert":
        con.upsert(key, EYE + key, metadata=argument)
        model.pop(key, None)
        model[key] = argument
    elif verb == "update" and key in model:
        con.update(key, metadata=argument)
        model[key] = argument
    elif verb == "delete":
        doomed = [k for k in model if (matches(model[k], argument) if argument else k == key)]
        assert (con.delete(where=argument) if argument else con.delete(key)) == len(doomed)
        for k in doomed:
            del model[k]


def agree(con, model, wheres):
    for where in wheres:
        expected = {key: value for key, value in model.items() if matches(value, where)}
        assert [(d.id, d.metadata) for d in con.scan(where)] == list(expected.items()), where
        assert con.count(where) == len(expected)
        assert {hit.id for hit in con.search(EYE, 100, where=where)} == expected.keys()


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(reference.metadata, min_size=8, max_size=8),
    st.lists(steps, max_size=6),
    st.lists(reference.filters, min_size=4, max_size=4),
)
def test_filters_agree_with_plain_python(small_limits, monkeypatch, first, history, wheres):
    monkeypatch.setattr(limits, "SEAL_TOKENS", 4)
    monkeypatch.setattr(limits, "MERGE_SEGMENTS", 2)
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder, "test.tdb"), dict(enumerate(first))
        con = tachiomdb.connect(path, maintenance="manual")
        con.insert_many(Document(k, EYE + k, metadata=value) for k, value in model.items())
        con.recluster()
        for verb, batch in [("maintain", []), *history]:
            if verb == "compact":
                con.close()
                tachiomdb.compact(path)
                con = tachiomdb.connect(path, maintenance="manual")
            elif verb == "maintain":
                con.maintain()
            with suppress(ZeroDivisionError), con.transaction():
                changed = dict(model)
                for arguments in batch:
                    change(con, changed, *arguments)
                    agree(con, changed, wheres[:2])
                if verb == "roll back":
                    raise ZeroDivisionError
                model = changed
            agree(con, model, wheres)
        con.check()
        con.close()


@pytest.mark.parametrize(
    ("values", "condition", "expected"),
    [
        ([None, 1, ...], {"$ne": None}, [1, 2]),
        ([None, 1, ...], None, [0]),
        ([None, 1, ...], {"$nin": [1]}, [0, 2]),
        ([None, [], b"", float("nan"), ...], {"$exists": True}, [0, 1, 2, 3]),
        ([[1, 9], [1, 5], 5], {"$gt": 3, "$lt": 7}, [1, 2]),
        ([1, 1.0, True, "1"], 1, [0, 1]),
        ([2**53, 2**53 + 1, 2.0**53, 2**53 + 2], {"$gt": 2**53, "$lte": 2**53 + 1}, [1]),
        ([f"{LONG}a", f"{LONG}b", f"{LONG}c", LONG], f"{LONG}b", [1]),
        ([f"{LONG}a", f"{LONG}b", f"{LONG}c", LONG], {"$gte": f"{LONG}b"}, [1, 2]),
        ([f"{LONG}ab", f"{LONG}b", LONG], {"$prefix": f"{LONG}a"}, [0]),
        ([date(2024, 1, 1), datetime(2024, 1, 1, 8), "2025"], {"$gt": date(2024, 1, 1)}, [1]),
        ([np.datetime64("2024-01-01T08", "ns"), 1], datetime(2024, 1, 1, 8), [0]),
        ([np.float32(0.1), 0.1, np.int8(3)], {"$in": np.float32([0.1, 3])}, [0, 2]),
        ([1, 2], {"$in": []}, []),
    ],
)
def test_what_a_condition_matches(con, values, condition, expected):
    for number, value in enumerate(values):
        metadata = {"other": 1} if value is ... else {"f": value, "in": [{"f": value}]}
        con.insert(number, EYE, metadata=metadata)
    for field in ("f", "in.f"):
        assert [document.id for document in con.scan({field: condition})] == expected


@pytest.mark.parametrize(
    ("where", "named"),
    [
        ({"f": {"$like": "a"}}, r"where\['f'\] has the unknown operator '\$like'"),
        ({"f": {"g": 1}}, "unknown operator 'g'"),
        ({"f": {}}, "empty condition"),
        ({"$and": []}, r"\$and.*at least one"),
        ({"$or": [{"f": 1}, {}]}, r"\$or'\]\[1\]"),
        ({"$or": {"f": 1}}, "must be a list"),
        ({"$not": {}}, r"\$not"),
        ({"$not": None}, r"\$not"),
        ({"$nor": [{"f": 1}]}, r"\$nor"),
        ({"f": [1]}, r"\$in takes several"),
        ({"f": {"$nin": "ab"}}, r"\$nin.*list"),
        ({"f": {"$ne": float("nan")}}, "NaN"),
        ({"f": {"$ne": b"a"}}, "bytes"),
        ({"f": {"$ne": object()}}, "object"),
        ({"f": {"$gt": None}}, r"\$gt.*number"),
        ({"f": {"$exists": "no"}}, "True or False"),
        ({"f": {"$prefix": 1}}, "must be a str"),
        ({1: 1}, "name a field"),
        ("f = 1", "must be a mapping"),
        (0, "must be a mapping"),
    ],
)
def test_a_malformed_filter_is_named_and_deletes_nothing(con, where, named):
    con.insert("a", EYE, metadata={"f": 1})
    for call in (con.delete, con.count, con.scan, lambda where: con.search(EYE, where=where)):
        with pytest.raises(DataError, match=named):
            call(where=where)
    assert len(con) == 1


def test_delete_needs_a_restriction_and_takes_both(con):
    con.insert_many(Document(n, EYE, metadata={"odd": n % 2}) for n in range(4))
    for arguments in ({}, {"where": {}}, {"ids": [0], "where": {}}, {"ids": {"odd": 1}}):
        with pytest.raises(DataError):
            con.delete(**arguments)
    assert con.delete([], where={"odd": 1}) == 0 and con.delete([0, 1], where={"odd": 1}) == 1
    assert [document.id for document in con.scan()] == [0, 2, 3]


def test_filters_span_blocks_and_each_snapshot_has_its_own(con, path):
    con.insert_many(Document(n, EYE[:1], metadata={"n": n}) for n in range(9000))
    where = {"n": {"$gte": 4000, "$lt": 8500}}
    with tachiomdb.connect(path, readonly=True) as reader, reader.snapshot():
        assert reader.count(where) == 4500
        con.update(0, metadata={"n": 4000})
        con.delete(where={"n": {"$gte": 4096, "$lt": 8192}})
        assert (con.count(where), reader.count(where), con.count(where)) == (405, 4500, 405)


def test_a_scan_leaves_out_what_no_longer_matches(con):
    con.insert_many(Document(n, EYE, metadata={"keep": True}) for n in range(600))
    scan = con.scan({"keep": True})
    assert next(scan).id == 0
    con.update(599, metadata={"keep": False})
    assert [document.id for document in scan] == list(range(1, 599))


@pytest.fixture
def loaded(con, language):
    documents = [d._replace(metadata={"n": d.id}) for d in language.documents(4000)]
    con.load(documents)
    return documents


def test_a_filter_applies_before_the_cut(con, language, loaded):
    for most in (3, 40, 400, 2000, 3960):
        truth, where = as_truth(loaded[:most]), {"n": {"$lt": most}}
        served_by = "index" if most >= 2000 else "exact"
        share = recall(con, language, truth, 10, rare=True, served_by=served_by, where=where)
        assert share >= 0.97


def test_a_filter_may_exclude_all_the_best(con, language, loaded):
    shares = []
    for query in (language.query() for _ in range(10)):
        ranked = sorted(loaded, key=lambda d: -maxsim(query, d.vectors))
        truth, where = as_truth(ranked[1000:]), {"n": {"$nin": [d.id for d in ranked[:1000]]}}
        # What is left is nearly tied, so the search goes deeper or scores everything.
        shares.append(recall_of(con, [query], truth, served_by="either", where=where))
    assert np.mean(shares) >= 0.97


def test_each_query_may_have_its_own_filter_or_ids(con, language, loaded):
    asked, odd = [language.query()] * 3, range(1, 4000, 2)
    found = con.search_many(asked, where=[{"n": 1}, {"n": {"$lt": 4}}, None], ids=odd, k=3)
    assert [{hit.id for hit in hits} for hits in found[:2]] == [{1}, {1, 3}]
    assert found[2] == con.search(asked[0], 3, ids=odd).fetchall()
    found = con.search_many(asked, ids=[[1, 2], [], np.array([7, 8])], where={"n": {"$ne": 8}})
    assert [{hit.id for hit in hits} for hits in found] == [{1, 2}, set(), {7}]
    with pytest.raises(DataError, match="2 entries for 3 queries"):
        con.search_many(asked, where=[{"n": 1}, {"n": 2}])


def test_one_group_cannot_crowd_out_the_others(con, language, loaded):
    query = language.query()
    ranked = sorted(loaded, key=lambda d: -maxsim(query, d.vectors))
    with con.transaction():
        for rank, document in enumerate(ranked):
            con.update(document.id, metadata={"group": "top" if rank < 500 else rank // 50})
    hits = con.search(query, group_by="group").fetchall()
    assert len({hit.metadata["group"] for hit in hits}) == len(hits) == 10
    exact = con.search(query, group_by="group", exact=True).fetchall()
    leaders = [maxsim(query, d.vectors) for d in [ranked[0], *ranked[500:950:50]]]
    slack = tolerance(query, as_truth(loaded))
    np.testing.assert_allclose([hit.score for hit in exact], leaders, rtol=0, atol=slack)
    assert [hit.metadata["group"] for hit in exact] == ["top", *range(10, 19)]
    assert len(con.search(query, 1000, group_by="group").fetchall()) == 71
    assert con.search_many([query] * 4, group_by="group") == [hits] * 4


def test_groups_of_lists_and_of_missing_values(con):
    groups = [["a", "b"], "b", ..., ..., 1, 1.0, True, None, None]
    for number, group in enumerate(groups):
        con.insert(number, EYE * (9 - number), metadata={} if group is ... else {"g": group})
    assert [hit.id for hit in con.search(EYE, group_by="g")] == [0, 2, 3, 4, 6, 7]


@pytest.mark.parametrize("vectors", ["int8", "float16"])
def test_explain_adds_up_to_the_score(path, language, vectors):
    with tachiomdb.connect(path, vectors=vectors) as con:
        con.load(language.documents(300, tokens=200))
        query = language.query(45)
        for hit in con.search(query):
            explained, stored = con.explain(query, hit.id), con.get(hit.id).vectors
            assert sum(match.score for match in explained) == pytest.approx(hit.score, rel=1e-5)
            assert hit.mean_score == hit.score / 45
            for token, row, score, span in explained:
                assert score == pytest.approx(stored[row] @ query[token], abs=1e-5) and span is None
                assert score >= (stored @ query[token]).max() - 0.02
        with pytest.raises(tachiomdb.IntegrityError):
            con.explain(query, "absent")


def test_a_cursor_reports_its_stages(con, language, loaded):
    cursor = con.search(language.query(), where={"n": {"$gte": 100}})
    counts = {stage.name: stage.candidates for stage in cursor.stages}
    assert list(counts) == ["filter", "centroids", "gather", "refine", "rescore", "fetch"]
    assert counts["filter"] == 3900 and counts["fetch"] == 10
    assert counts["gather"] >= counts["refine"] >= counts["rescore"] >= 10
    assert all(stage.seconds > 0 for stage in cursor.stages)
    cursor.search(language.query(), exact=True)
    assert [stage[::2] for stage in cursor.stages] == [("exact", 4000), ("fetch", 10)]


def test_a_scan_of_ids_never_returns_the_document_that_took_a_rolled_back_row(con):
    con.begin()
    con.insert("mine", [[1.0]])
    cursor = con.scan(ids="mine")
    con.rollback()
    con.insert("theirs", [[1.0]])
    assert cursor.fetchall() == []


def test_no_ids_for_each_query_and_an_endless_range(con):
    con.insert("a", [[1.0]])
    assert list(map(len, con.search_many([[[1.0]]] * 2, ids=[None, None]))) == [1, 1]
    with pytest.raises(DataError, match="limit"):
        con.count({"n": {"$in": range(10**30)}})


@pytest.fixture
def reads(monkeypatch):
    """Counts the runs of the metadata index, and the records, that filters read."""
    counts = Counter()

    def count(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: counts.update([name]) or real(*args))

    count(fields, "read_entries")
    count(records, "find_record")
    return counts


def with_metadata(number, metadata):
    return Document(number, [[1.0, 0.0]], metadata=metadata)


def test_a_few_changes_do_not_make_a_filter_read_its_index_again(con, reads):
    con.load(with_metadata(n, {"tags": list(range(n, n + 20))}) for n in range(300))
    assert con.count({"tags": 50}) == 20
    reads.clear()
    con.upsert_many([with_metadata(40, {"tags": [7]}), with_metadata(900, {"tags": [50]})])
    con.update(0, metadata={"tags": [50, 51]})
    con.delete(41)
    assert con.count({"tags": 50}) == con.count({"tags": {"$in": [50, *range(-30, 0)]}}) == 20
    assert reads == {"find_record": 5}
    with pytest.raises(ZeroDivisionError), con.transaction():
        con.delete(where={"tags": 50})
        raise ZeroDivisionError(con.count({"tags": 50}))
    assert con.count({"tags": 50}) == 20


def test_long_values_with_one_start_are_read_once_and_followed_through_updates(con, reads):
    start = "https://example.org/" * 20
    con.load(with_metadata(n, {"url": f"{start}{n:03}"}) for n in range(300))
    assert con.count({"url": f"{start}007"}) == 1
    reads.clear()
    assert con.count({"url": {"$prefix": f"{start}01"}}) == 10
    assert con.count({"url": {"$in": [f"{start}{n}" for n in range(280, 320)]}}) == 20
    assert not reads
    con.update(7, metadata={"url": f"{start}other"})
    assert [con.count({"url": start + end}) for end in ("007", "other")] == [0, 1]
    assert reads == {"find_record": 1}


def test_a_scan_prepares_its_filter_once(con, monkeypatch):
    con.load(with_metadata(n, {"n": n}) for n in range(1000))
    made = []
    monkeypatch.setattr(filters, "Wanted", lambda spans: made.append(1) or Wanted(spans))
    assert len(con.scan({"n": {"$in": range(100, 5000)}}).fetchall()) == 900 and made == [1]


def test_a_row_that_lost_a_field_does_not_get_it_back_from_a_rolled_back_delete(con):
    con.load(with_metadata(n, {"tag": "x" if n else "secret"}) for n in range(50))
    assert con.count({"tag": "secret"}) == 1
    con.update(0, metadata={})
    con.begin()
    con.delete(0)
    assert con.count({"tag": "secret"}) == 0
    con.rollback()
    assert con.count({"tag": "secret"}) == 0
