"""Keyword search against plain BM25, and the life of lexicons."""

import numpy as np
import pytest
from oracle import assert_top, bm25, has_phrase

import tachiomdb
from tachiomdb import DatabaseError, DataError, Document
from tachiomdb.engine import limits
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.parts import lexicon
from tachiomdb.storage import records

ONE = np.ones((1, 4))
WORDS = [f"z{a}{b}k" for a in "bcdfghjklmnp" for b in "bcdfghjklmnpqrtvwxz"]


def say(rng, count):
    return [WORDS[int(len(WORDS) ** share) - 1] for share in rng.random(count)]


def documents(texts):
    return [
        Document(key, ONE, text=own and " ".join(own), metadata={"third": key % 3})
        for key, own in texts.items()
    ]


def lexicons(con):
    return con._collection.read(lambda snapshot: snapshot.manifest().lexicons)


def assert_like_bm25(con, texts, rng, queries=6):
    for _ in range(queries):
        words, phrase, k = say(rng, rng.integers(1, 9)), say(rng, 2), rng.choice([1, 10, 300])
        query, scores = " ".join(words), bm25(words, texts)
        scores = {key: scores[key] for key in texts if key in scores}
        assert_top(con.search(query, k, mode="keyword").fetchall(), scores, k)
        third = con.search(query, k, mode="keyword", where={"third": 1}).fetchall()
        assert_top(third, {key: score for key, score in scores.items() if key % 3 == 1}, k)
        having = [key for key, own in texts.items() if has_phrase(own, phrase)]
        assert [d.id for d in con.scan({"$text": f'"{" ".join(phrase)}"'})] == having


def test_scores_are_those_of_bm25_over_the_live_documents(con, monkeypatch):
    monkeypatch.setattr(limits, "LEXICON_ENTRIES", 80_000)
    rng = np.random.default_rng(0)
    texts = {key: say(rng, rng.integers(1, 30)) if key % 7 else None for key in range(9000)}
    con.load(documents(texts))
    assert len(lexicons(con)) == 2
    assert_like_bm25(con, texts, rng)
    for doomed in ([3, 4000, 8999], range(1000, 8000, 2)):  # few are looked up, many are scanned
        con.delete(doomed)
        texts = {key: own for key, own in texts.items() if key not in doomed}
        assert_like_bm25(con, texts, rng)


def test_long_texts_keep_their_counts_and_positions(con):
    rng = np.random.default_rng(1)
    lengths = [200, 300, 1100, 5000, 70_000]
    texts = {key: [*say(rng, length), "last", WORDS[key]] for key, length in enumerate(lengths)}
    texts |= {10 + extra: [WORDS[0]] * (1022 + extra) + ["end"] for extra in range(3)}
    con.load(documents(texts))
    assert_like_bm25(con, texts, rng, queries=10)
    for key in range(len(lengths)):
        assert [d.id for d in con.scan({"$text": f'"{" ".join(texts[key][-4:])}"'})] == [key]
    assert con.count({"$text": f'"{WORDS[0]} {WORDS[0]} end"'}) == 3


def test_single_inserts_are_found_at_once_and_end_in_few_lexicons(con, monkeypatch):
    monkeypatch.setattr(limits, "SEAL_CHARACTERS", 1000)
    rng, texts = np.random.default_rng(2), {}
    for key in range(200):
        texts[key] = say(rng, 10)
        con.insert_many(documents({key: texts[key]}))
        assert_like_bm25(con, texts, rng, queries=1)
    assert len(lexicons(con)) > 10 and con.stats().due == ("merge",)
    con.maintain()
    assert len(lexicons(con)) == 1
    assert_like_bm25(con, texts, rng)


def test_a_lexicon_spans_no_more_rows_than_a_posting_can_number(con, monkeypatch):
    for module in (lexicon, policy):
        monkeypatch.setattr(module, "LEXICON_ROWS", 50)
    rng = np.random.default_rng(3)
    con.load(documents(texts := {key: say(rng, 5) for key in range(300)}))
    assert [info.end_row - info.first_row for info in lexicons(con)] == [50] * 6
    assert_like_bm25(con, texts, rng)


def test_documents_without_text_cost_nothing(con):
    con.load(Document(key, ONE) for key in range(100))
    con.insert(100, ONE)
    assert lexicons(con) == () and con.stats().due == ()
    for mode in ("keyword", "hybrid"):
        with pytest.raises(DataError, match="no document has a text"):
            con.search(ONE, mode=mode, keywords="ox")


def test_a_passage_is_found_by_the_present_name_of_its_file(con):
    def named(name):
        return {"source": f"/folder/{name}", "fingerprint": "0:1"}

    def found(query):
        return [hit.id for hit in con.search(query, mode="keyword")]

    con.load([Document(1, ONE, text="ox", metadata=named("tax_report.pdf"))])
    con.insert(2, ONE, text="elk", metadata={"source": "report"})
    assert (found("report"), found("folder"), found('"ox tax"')) == ([1], [], [])
    con.update(1, metadata=named("moved/tax_report.pdf"))
    assert con.stats().due == ()

    def rename_meanwhile(stage, done, total):
        if stage == "indexing words" and found("budget"):
            con.update(1, metadata=named("plan.pdf"))

    con.update(1, metadata=named("budget.pdf"))
    assert (found("report"), found("budget")) == ([], [1])
    con.maintain(progress=rename_meanwhile)
    assert (found("budget"), found("plan"), con.stats().due) == ([], [1], ("index",))
    con.maintain()
    assert (found("budget"), found("plan"), con.stats().due) == ([], [1], ())


@pytest.mark.damages
@pytest.mark.parametrize(("text", "fault"), [("ox elk", "differ"), ("elk ox", "in no lexicon")])
def test_check_finds_words_that_differ_from_the_text(con, text, fault):
    con.load([Document(1, ONE, text="elk ox" if fault == "differ" else None)])
    record = records.Record(1, 1, text, None)
    con._collection.write(lambda writer: records.replace_metadata(writer.txn, 0, record, None))
    with pytest.raises(DatabaseError, match=fault):
        con.check()


def test_keyword_search_loads_no_model(path, words):
    with tachiomdb.connect(path, model="words") as con:
        con.insert(1, text="green tea")
    loads = words.loads
    with tachiomdb.connect(path, readonly=True) as con:
        assert con.search("tea", mode="keyword").fetchone().id == 1
        assert con.search(mode="keyword", keywords="tea").fetchone().id == 1
    assert words.loads == loads


@pytest.mark.parametrize(
    ("query", "options", "cause"),
    [
        (ONE, {"mode": "keyword"}, "keyword search needs text"),
        (ONE, {"mode": "hybrid"}, "pass it as keywords="),
        ("ox", {"mode": "hybrid"}, "pass its vectors, or use connect"),
        (None, {"mode": "hybrid", "keywords": "ox"}, "has no vectors"),
        (ONE, {"keywords": "ox"}, "keywords need mode="),
        (ONE, {"keyword_weight": 0.5}, "keyword_weight needs mode="),
        (ONE, {"mode": "hybrid", "keywords": "ox", "keyword_weight": 2}, "from 0 to 1"),
        (ONE, {"mode": "hybrid", "keywords": 5}, "must be a str"),
        ("ox", {"mode": "bm25"}, "mode must be"),
        ("ox " * 400_000, {"mode": "keyword"}, "at most 1048576 characters"),
    ],
    ids=range(10),
)
def test_a_mode_says_what_it_lacks(con, query, options, cause):
    con.insert(1, ONE, text="ox")
    with pytest.raises(DataError, match=cause):
        con.search(query, **options)
    with pytest.raises(DataError, match=cause):
        con.search_many([query], **options)


def test_lexicons_of_many_terms_a_word_do_not_merge_for_ever(con, monkeypatch):
    monkeypatch.setattr(limits, "LEXICON_ENTRIES", 10_000)
    monkeypatch.setattr(lexicon, "_ROWS_PER_READ", 8)
    reports = iter(range(2000))
    texts = (Document(key, ONE, text="getUserAccountByEmailAddress " * 10) for key in range(600))
    con.load(texts, progress=lambda *state: next(reports))
    assert len(lexicons(con)) == 5 and con.stats().due == ()


def test_check_allows_for_other_unicode_tables(con, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("tachiomdb.engine.word_indexing.RELEASES", "older")
        older.setattr("tachiomdb.words.vocabulary.Vocabulary.entries", lambda *texts: b"")
        con.load([Document(1, ONE, text="ox")])
    con.check()
    assert con.count({"$text": "ox"}) == 0


def test_a_transaction_reads_words_that_wait_for_maintenance_only_once(con, monkeypatch):
    con.load(documents({key: ["ox"] for key in range(50)}), index=False)
    read, read_texts = [], records.read_texts
    monkeypatch.setattr(
        records, "read_texts", lambda t, rows: read.extend(rows) or read_texts(t, rows)
    )
    con.begin()
    for key in range(5):
        con.delete(key)
        assert con.count({"$text": "ox"}) == 49 - key
    assert len(read) == 49
    con.rollback()
    assert con.count({"$text": "ox"}) == 50
