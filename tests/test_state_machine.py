"""Every operation, in any order, against a dict and NumPy."""

import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from oracle import Language, as_truth, assert_exact, assert_stored, assert_top, bm25, has_phrase
from reference_filters import matches

import tachiomdb
from tachiomdb import DataError, Document, IntegrityError, SearchSettings
from tachiomdb.engine import limits
from tachiomdb.storage import parts

DIMENSION = 70  # copies of few tokens lie inside LMDB's tree, and the others on their own pages
SIZES = {
    "TRAIN_TOKENS": 30,
    "SEAL_TOKENS": 12,
    "MERGE_SEGMENTS": 2,
    "SEGMENT_DOCUMENTS": 4,
    "SEGMENT_TOKENS": 80,
    "LOAD_BYTES": 3000,
    "STAGE_BYTES": 30_000,
    "SLAB_TOKENS": (20, 50),
    "PACK_VALUES": 8000,
    "SEAL_CHARACTERS": 150,
    "PACK_CHARACTERS": 60,
    "LEXICON_ENTRIES": 40,
    "EXACT_TOKENS": 0,
    "SCAN_VALUES": 0,
}
# A fixed number of candidates never falls back on exact scoring.
THROUGH_INDEX = {"settings": SearchSettings(k_docs_to_score=100)}

NAMES = (None, NAMED := "named")

stored_types = st.sampled_from(["compact", "compact", "int8", "float16"])
ids = st.sampled_from([0, 1, "1", "a", "b", "c", -5, "long" * 200])
seeds = st.integers(0, 1 << 16)
# Few values, so that most filters match some documents. test_filters.py has the odd ones.
numbers, tags = st.integers(0, 3), st.sampled_from(["x", "xy", "z"])
metadata = st.none() | st.fixed_dictionaries(
    {"n": numbers, "fingerprint": st.none()},
    optional={"tags": st.lists(tags, max_size=2), "source": st.sampled_from(["/a/ox", "/a/elk"])},
)
words = st.sampled_from(["ox", "ox", "ox", "elk", "elk", "gnu", "yak"])
texts = st.lists(words, max_size=9).map(" ".join)
phrases = st.lists(words, min_size=1, max_size=3)
conditions = st.sampled_from(
    [
        {"n": 1},
        {"n": {"$ne": 0}},
        {"n": {"$gte": 1, "$lt": 3}},
        {"n": {"$in": [0, 3]}},
        {"n": {"$exists": False}},
        {"tags": "z"},
        {"$text": "gnu"},
        {"$text": 'yak "ox elk"'},
        {"tags": {"$prefix": "x"}},
    ]
)
filters = conditions | st.one_of(
    st.fixed_dictionaries({"$not": conditions}),
    st.tuples(conditions, conditions).map(lambda pair: {"$or": list(pair)}),
    st.tuples(conditions, conditions).map(lambda pair: {"$and": list(pair)}),
)
some_ids = st.none() | st.lists(ids)


@st.composite
def documents(draw):
    language = Language(DIMENSION, words=40, scale=draw(st.sampled_from([1, 1, 1, 5])))
    language.rng = np.random.default_rng(draw(seeds))
    document = language.document(draw(ids), draw(st.sampled_from([1, 6, 30])))
    token_ids = document.token_ids if draw(st.integers(0, 3)) else None
    text = draw(st.none() | texts | texts)
    return document._replace(token_ids=token_ids, text=text, metadata=draw(metadata))


batches = st.lists(documents(), min_size=1, max_size=5)


def words_of(document):
    """The name of a passage's file follows its text, after a break."""
    if not document.text:
        return None
    source = (document.metadata or {}).get("source")
    return document.text.split() + (["", source.split("/")[-1]] if source else [])


def passes(document, where):
    ((name, operand),) = where.items()
    if name == "$text":
        return all(has_phrase(words_of(document), part.split()) for part in shlex.split(operand))
    if name == "$not":
        return not passes(document, operand)
    if name in ("$and", "$or"):
        return (all if name == "$and" else any)(passes(document, part) for part in operand)
    return matches(document.metadata, where)


def selected(model, only, where):
    among = (d for d in model.values() if only is None or d.id in only)
    return [d for d in among if where is None or passes(d, where)]


def check_search(con, model, seed, k, only, where, how):
    language = Language(DIMENSION, words=40)
    language.rng = np.random.default_rng(seed)
    query = language.query(language.rng.choice([1, 5, 40]))
    truth = as_truth(selected(model, only, where))
    hits = con.search(query, k, ids=only, where=where, **how).fetchall()
    assert_exact(hits, query, truth, k)
    assert all(hit[2:4] == model[hit.id][3:] for hit in hits)
    assert con.search_many([query] * 2, k, ids=only, where=where, **how)[1][0:1] == hits[0:1]


def check_keywords(con, model, loose, phrase, k, only, where):
    query = " ".join(loose) + (f' "{" ".join(phrase)}"' if phrase else "")
    scores = bm25(loose + phrase, {key: words_of(document) for key, document in model.items()})
    allowed = (d for d in selected(model, only, where) if has_phrase(words_of(d), phrase))
    try:
        hits = con.search(query, k, mode="keyword", ids=only, where=where).fetchall()
    except DataError as error:
        assert "no document has a text" in str(error) and not any(map(words_of, model.values()))
        return
    assert_top(hits, {d.id: scores[d.id] for d in allowed if d.id in scores}, k)
    assert con.search_many([query] * 2, k, mode="keyword", ids=only, where=where) == [hits] * 2


def check_scan(con, model, only, where):
    expected = [d._replace(vectors=None, token_ids=None) for d in selected(model, only, where)]
    assert con.scan(where, ids=only).fetchall() == expected
    assert con.count(where) == len(selected(model, None, where))


def check_contents(con, model):
    assert len(con) == len(model)
    check_scan(con, model, only=None, where=None)
    check_scan(con, model, only=None, where={"n": {"$gte": 2}})
    assert con.stats().tokens == sum(len(document.vectors) for document in model.values())
    check_search(con, model, seed=0, k=2, only=None, where=None, how=THROUGH_INDEX)
    check_keywords(con, model, ["ox", "elk", "yak"], [], k=9, only=None, where=None)


def copied(models):
    return {name: dict(model) for name, model in models.items()}


def outside(machine):
    return not machine.saved


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.path = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())) / "test.tdb"
        self.models, self.saved, self.blocks = {name: {} for name in NAMES}, [], []
        self.writers, self.readers, self.name, self.frozen = {}, {}, None, None

    # Most rules work on the collection that was chosen last.
    con = property(lambda self: self.writers.get(self.name))
    reader = property(lambda self: self.readers[self.name])
    model = property(lambda self: self.models[self.name])

    @initialize(kinds=st.tuples(stored_types, stored_types), batch=batches, other=batches)
    def create(self, kinds, batch, other):
        for name, kind in zip(NAMES, kinds, strict=True):
            tachiomdb.connect(self.path, collection=name, vectors=kind).close()
        self.open("manual")
        for name, documents in zip(NAMES, (batch, other), strict=True):
            self.choose(name)
            self.load(documents)
            self.con.recluster()

    @rule(name=st.sampled_from(NAMES))
    def choose(self, name):
        self.name = name

    @precondition(outside)
    @rule(kind=stored_types)
    def drop_and_create(self, kind):
        if self.frozen:
            self.toggle_snapshot()
        self.writers[None].drop_collection(NAMED)
        self.writers[NAMED] = self.writers[None].collection(NAMED, vectors=kind)
        self.readers[NAMED], self.models[NAMED] = self.readers[None].collection(NAMED), {}

    def teardown(self):
        while self.saved:
            self.end(keep=False)
        if self.con:
            self.con.check()
        self.close()
        self.cleanup.close()

    def open(self, mode):
        for connections, options in (
            (self.writers, {"maintenance": mode}),
            (self.readers, {"readonly": True}),
        ):
            connections[None] = tachiomdb.connect(self.path, **options)
            connections[NAMED] = connections[None].collection(NAMED)

    def close(self):
        if self.frozen:
            self.toggle_snapshot()
        for connection in (*self.writers.values(), *self.readers.values()):
            connection.close(wait=False)

    def put(self, batch):
        for document in batch:
            self.model.pop(document.id, None)
            self.model[document.id] = document

    @rule(batch=batches)
    def insert(self, batch):
        if len({*self.model, *(d.id for d in batch)}) == len(self.model) + len(batch):
            self.con.insert_many(batch)
            self.put(batch)
        else:
            with pytest.raises(IntegrityError):
                self.con.insert_many(batch)

    @rule(document=documents())
    def upsert(self, document):
        key, vectors, token_ids, text, value = document
        self.con.upsert(key, vectors, token_ids=token_ids, text=text, metadata=value)
        self.put([document])

    @rule(batch=batches, spoiled=st.booleans())
    def upsert_many(self, batch, spoiled):
        if spoiled:
            with pytest.raises(DataError):
                self.con.upsert_many([*batch, Document("a", np.ones((1, 3)))])
        else:
            self.con.upsert_many(batch)
            self.put(batch)

    @precondition(outside)
    @rule(batch=batches)
    def load(self, batch):
        self.con.load(batch)
        self.put(batch)

    @rule(key=ids, value=metadata)
    def update(self, key, value):
        if key in self.model:
            self.con.update(key, metadata=value)
            self.model[key] = self.model[key]._replace(metadata=value)
        else:
            with pytest.raises(IntegrityError):
                self.con.update(key, metadata=value)

    @rule(old=ids, new=ids)
    def rename(self, old, new):
        if old in self.model and (new == old or new not in self.model):
            self.con.rename(old, new)
            renamed = (d._replace(id=new) if d.id == old else d for d in self.model.values())
            self.models[self.name] = {document.id: document for document in renamed}
        else:
            with pytest.raises(IntegrityError):
                self.con.rename(old, new)

    @rule(keys=st.lists(ids, max_size=3))
    def delete(self, keys):
        assert self.con.delete(keys) == sum(self.model.pop(k, None) is not None for k in keys)

    @rule(only=some_ids, where=filters)
    def delete_where(self, only, where):
        doomed = selected(self.model, only, where)
        assert self.con.delete(only, where=where) == len(doomed)
        for document in doomed:
            del self.model[document.id]

    @precondition(lambda self: len(self.saved) < 3)
    @rule(as_block=st.booleans())
    def begin(self, as_block):
        block = self.con.transaction() if as_block or self.saved else None
        block.__enter__() if block else self.con.begin()
        self.blocks.append(block)
        self.saved.append(copied(self.models))

    @precondition(lambda self: self.saved)
    @rule(keep=st.booleans())
    def end(self, keep):
        block, saved = self.blocks.pop(), self.saved.pop()
        if block:
            block.__exit__(*((None,) * 3 if keep else (KeyError, KeyError(), None)))
        else:
            self.con.commit() if keep else self.con.rollback()
        self.models = self.models if keep else saved

    @precondition(outside)
    @rule(retrain=st.booleans())
    def maintain(self, retrain):
        self.con.recluster() if retrain else self.con.maintain()
        assert self.con.stats().due == ()

    @precondition(outside)
    @rule(reports=st.integers(12, 20))
    def recluster_halfway(self, reports):
        remaining = iter(range(reports))

        def stop_when_none_remain(*report):
            if next(remaining, None) is None:
                raise ZeroDivisionError

        try:
            self.con.recluster(progress=stop_when_none_remain)
        except ZeroDivisionError:
            assert next(remaining, None) is None

    @precondition(outside)
    @rule(mode=st.sampled_from(["manual", "background"]))
    def reopen(self, mode):
        self.close()
        self.open(mode)

    @precondition(outside)
    @rule(recluster=st.booleans(), vectors=st.sampled_from([None, None, "compact"]))
    def compact(self, recluster, vectors):
        self.close()
        done = tachiomdb.compact(self.path, recluster=recluster, vectors=vectors)
        self.open("manual")
        assert done.documents == sum(map(len, self.models.values()))
        assert done.retrained or not (recluster and self.model)
        self.con.check()

    @precondition(outside)
    @rule()
    def back_up(self):
        copy = self.path.with_name("backup.tdb")
        self.con.backup(copy, overwrite=True)
        with tachiomdb.connect(copy, readonly=True) as backup:
            backup.check()
            for name, model in self.models.items():
                check_contents(backup.collection(name), model)

    @property
    def committed(self):
        return self.saved[0] if self.saved else self.models

    @property
    def seen_by_reader(self):
        return self.frozen[1] if self.frozen else self.committed

    @rule()
    def toggle_snapshot(self):
        if self.frozen:
            self.frozen[0].__exit__(None, None, None)
            self.frozen = None
        else:
            self.frozen = (self.reader.snapshot(), copied(self.committed))
            self.frozen[0].__enter__()

    @rule(
        seed=seeds,
        k=st.integers(1, 9),
        only=some_ids,
        where=st.none() | filters,
        how=st.sampled_from([THROUGH_INDEX, {}, {"exact": True}]),
    )
    def search(self, seed, k, only, where, how):
        check_search(self.con, self.model, seed, k, only, where, how)

    @rule(
        loose=phrases,
        phrase=st.just([]) | phrases,
        k=st.integers(1, 9),
        only=some_ids,
        where=st.none() | filters,
    )
    def search_keywords(self, loose, phrase, k, only, where):
        check_keywords(self.con, self.model, loose, phrase, k, only, where)

    @rule(only=some_ids, where=filters)
    def scan_and_count(self, only, where):
        check_scan(self.con, self.model, only, where)
        check_scan(self.reader, self.seen_by_reader[self.name], only, where)

    @rule(key=ids)
    def get(self, key):
        found, expected = self.con.get(key), self.model.get(key)
        assert (key in self.con) == (found is not None) == (expected is not None)
        if found:
            assert_stored(found.vectors, expected.vectors)
            if self.con.stats().vectors != "compact":
                step = np.abs(expected.vectors).max() / 127
                np.testing.assert_allclose(found.vectors, expected.vectors, atol=step)
            np.testing.assert_equal(found[2:], expected[2:])

    @invariant()
    def each_connection_sees_its_state(self):
        for name in NAMES:
            check_contents(self.writers[name], self.models[name])
            check_contents(self.readers[name], self.seen_by_reader[name])
        assert self.con.stats().maintenance_error is None


def test_the_database_behaves_like_a_dict(monkeypatch):
    for name, size in SIZES.items():
        monkeypatch.setattr(limits, name, size)
    monkeypatch.setattr(parts, "CHUNK_BYTES", 2048)
    quick = settings(
        max_examples=40,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
