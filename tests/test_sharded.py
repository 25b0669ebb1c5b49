"""Shards against one file, with their calls made in this process."""

import time

import numpy as np
import pytest
from oracle import Language, WordEncoder
from test_hybrid import spelled

import tachiomdb
from tachiomdb import (
    BusyError,
    ClosedError,
    DataError,
    Document,
    IntegrityError,
    OperationalError,
    ProgrammingError,
    ShardError,
)
from tachiomdb.sharded import Call, Options, Shard, ShardedConnection, copy_collections
from tachiomdb.sharded.calls import shard_of

ONE = np.ones((1, 4))


class Direct:
    """A transport. Calls to the shards that are `down` fail, and those to the `mute` seem to."""

    def __init__(self, folder, shards):
        folder.mkdir(exist_ok=True)
        self.shards, self.down, self.mute, self.methods = shards, set(), set(), []
        self.paths = [folder / f"{number}.tdb" for number in range(shards)]
        self.served = [Shard(str(path)) for path in self.paths]

    def connect(self, **options):
        for path in self.paths:
            kept = {name: options.get(name) for name in ("collection", "vectors")}
            path.exists() or tachiomdb.connect(path, **kept).close()
        return ShardedConnection(lambda: self, Options(maintenance="manual", **options))

    def run(self, calls, patience):
        self.methods.append(next(iter(calls.values())).method if calls else None)
        outcomes = dict.fromkeys(calls, OperationalError("no answer"))
        for shard, call in calls.items():
            if shard not in self.down:
                result = self.served[shard].serve(call, time.time() + patience.timeout, False)
                is_lost = shard in self.mute and call.method != "refuse_taken"
                outcomes[shard] = outcomes[shard] if is_lost else result
        return outcomes


@pytest.fixture
def direct(tmp_path):
    return Direct(tmp_path / "shards", 3)


@pytest.fixture
def shards(direct):
    with direct.connect() as con:
        yield con
        direct.down, direct.mute = set(), set()


def with_texts(language, count):
    """No two texts are of one length, so that no scores tie."""
    made = language.documents(count)
    tags = [language.rng.integers(40, size=language.rng.integers(3)).tolist() for _ in made]
    texts = [spelled([*d.token_ids[::2], *language.token_ids(8)]) for d in made]
    return [
        d._replace(
            text=" ".join(text + ["pad"] * (30 + d.id - len(text))) if d.id % 9 else None,
            metadata={"n": d.id % 20, "tags": own},
        )
        for d, text, own in zip(made, texts, tags, strict=True)
    ]


@pytest.mark.parametrize("mode", ["semantic", "keyword", "hybrid"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": {"n": {"$lt": 7}, "$not": {"$text": "zck"}}},
        {"ids": range(0, 200, 3), "k": 70},
        {"group_by": "n"},
        {"group_by": "tags", "k": 25, "where": {"n": {"$ne": 3}}},
    ],
    ids=range(5),
)
def test_exact_results_are_those_of_one_file(direct, path, language, mode, options):
    documents, options = with_texts(language, 200), options | {"mode": mode, "exact": True}
    asked = [language.token_ids(5) for _ in range(12)]
    queries, words = list(map(language.say, asked)), [spelled(own) for own in asked]
    keywords = [" ".join(own) for own in words[2:]] + ['"zbk zbk" zck', "?"]
    options["keywords"] = None if mode == "semantic" else keywords
    with (
        tachiomdb.connect(path, vectors="float16") as one,
        direct.connect(vectors="float16") as many,
    ):
        for con in (one, many):
            con.load(documents)
            con.delete(range(0, 200, 7))
        assert many.search_many(queries, **options) == (
            expected := one.search_many(queries, **options)
        )
        options["keywords"] = options["keywords"] and keywords[0]
        assert many.search(queries[0], **options).fetchall() == expected[0]
    assert all(expected[:10])


def test_keywords_take_a_second_round_only_if_the_shards_differ_much(direct, shards, path):
    """On shard 0, ox is common and elk rare. Over all shards it is the other way round."""
    on_0 = [key for key in range(400) if shard_of(key, 3) == 0][:40]
    others = [key for key in range(400) if shard_of(key, 3)][:200]
    texts = {key: "ox" + " pad" * n for n, key in enumerate(on_0[:30])}
    texts |= dict.fromkeys(on_0[30:], "elk") | dict.fromkeys(others, "elk" + " pad" * 9)
    documents = [Document(key, ONE, text=text) for key, text in texts.items()]
    with tachiomdb.connect(path) as one:
        for con in (one, shards):
            con.upsert_many(documents)
        for query, rounds in (("ox elk", 2), ("ox", 1)):
            direct.methods.clear()
            found = shards.search(query, 3, mode="keyword").fetchall()
            assert found == one.search(query, 3, mode="keyword").fetchall()
            assert [hit.id for hit in found] == on_0[:3] and direct.methods == ["search"] * rounds


def test_documents_are_written_and_read_as_in_one_file(shards):
    shards.insert_many(Document(key, ONE * key, metadata={"odd": key % 2}) for key in range(1, 21))
    shards.upsert("a", [[1, 2, 3, 4]], text="ox")
    shards.update(3, metadata=None)
    assert (shards.delete([4, 99]), shards.delete(where={"odd": 0})) == (1, 9)
    assert (len(shards), shards.count({"odd": 1}), 3 in shards, 4 in shards) == (11, 9, True, False)
    assert shards.get("a").text == "ox" and shards.get(4) is None
    assert sorted(d.id for d in shards.scan({"odd": 1}, ids=[1, 2, 3, 5])) == [1, 5]
    assert len(shards.scan().fetchall()) == 11 and shards.explain(ONE, "a")[0].score == 10
    assert [(own.documents > 0) for own in shards.shard_stats()] == [True] * 3
    shards.recluster()
    shards.check()
    stats = shards.stats()
    assert (stats.documents, stats.dimension, stats.segments, stats.trainings) == (11, 4, 3, 1)


def test_bad_input_changes_no_shard(shards):
    shards.insert(0, ONE)
    good = [Document(key, ONE) for key in range(1, 20)]
    for bad, error in (
        (Document(0, ONE), IntegrityError),
        (Document(5, ONE), IntegrityError),
        (Document(99, ONE * np.nan), DataError),
    ):
        with pytest.raises(error):
            shards.insert_many([*good, bad])
    for key in range(1, 9):  # also on the shards that are still empty
        with pytest.raises(DataError, match="dimension 5, but the database has 4"):
            shards.upsert(key, np.ones((1, 5)))
    with pytest.raises(IntegrityError):
        shards.update(7, metadata=None)
    with pytest.raises(DataError, match="dimension"):
        shards.search(np.ones((1, 5)))
    with pytest.raises(DataError, match="no document has a text"):
        shards.search("ox", mode="keyword")
    for call in (shards.transaction, shards.snapshot, shards.begin):
        with pytest.raises(ProgrammingError, match="atomic on each shard"):
            call()
    assert len(shards) == 1


def test_a_failed_write_says_where_it_committed_and_can_be_repeated(direct, shards):
    documents = [Document(key, ONE * key, text="ox") for key in range(1, 20)]
    shards.upsert(0, ONE)
    direct.mute = {1}
    with pytest.raises(ShardError, match=r"shard 1: no answer.*committed on shards 0, 2") as caught:
        shards.insert_many(documents)
    assert (list(caught.value.failed), caught.value.committed) == ([1], [0, 2])
    direct.mute = set()
    shards.delete(1)
    shards.insert_many(documents)
    assert len(shards) == 20
    with pytest.raises(IntegrityError):
        shards.insert_many(documents)


def test_a_write_that_arrives_late_is_refused(direct, shards):
    late = Call(shards._caller._client, "upsert", ([Document(1, ONE)],))
    assert isinstance(direct.served[0].serve(late, time.time() - 1, False), BusyError)
    assert len(shards) == 0


def test_results_are_partial_only_on_request(direct, shards):
    shards.load(Document(key, ONE, text="ox") for key in range(30))
    with direct.connect(allow_partial=True) as lenient:
        direct.down = {2}
        for mode, keywords in (("semantic", None), ("hybrid", "ox")):
            with pytest.raises(ShardError, match="shard 2: no answer"):
                shards.search(ONE, mode=mode, keywords=keywords)
            cursor = lenient.search(ONE, 30, mode=mode, keywords=keywords)
            assert {hit.id for hit in cursor} == {key for key in range(30) if shard_of(key, 3) < 2}
            assert [stage.name for stage in cursor.stages] == ["shard 0", "shard 1"]
            assert cursor.missing_shards == lenient.search_many([ONE]).missing_shards == [2]
        with pytest.raises(ShardError):
            len(lenient)
        direct.down = {0, 1, 2}
        with pytest.raises(ShardError):
            lenient.search(ONE)
        direct.down = set()


@pytest.mark.damages
def test_a_missing_file_is_an_error(direct, shards):
    direct.paths[1].unlink()
    with pytest.raises(ShardError, match=r"shard 1: its file .* is missing"):
        shards.search(ONE)
    assert not direct.paths[1].exists()


def test_the_client_encodes_and_the_shards_record_its_model(direct, words):
    with direct.connect(model="words", language="german") as con:
        con.upsert_many(Document(text, text=text) for text in ("grüne Häuser", "tea", "a walrus"))
    asked, encode = [], words.encode_queries
    with direct.connect(readonly=True) as con:
        con.encode_query("first")
        words.encode_queries = lambda texts: asked.extend(texts) or encode(texts)
        assert con.search("Haus", mode="hybrid").fetchone().id == "grüne Häuser"
        assert asked == ["Haus"] and con.highlight("Haus", "Häuser") == [(0, 6)]
        assert con.model_info().name == "words" and con.explain("tea", "tea")[1].span == (0, 3)
        with pytest.raises(OperationalError, match="read-only"):
            con.delete("tea")
    with pytest.raises(ClosedError):
        con.search("tea")
    other = type("Other", (WordEncoder,), {"name": "other"})()
    with pytest.raises(ProgrammingError, match="made with the model 'words'"):
        direct.connect(model=other)
    assert all(shard.is_unused for shard in direct.served)


def test_copying_keeps_every_collection_whole(tmp_path, path, words):
    documents = with_texts(Language(48), 60)
    with tachiomdb.connect(path, vectors="float16", model="words") as con:
        con.load(documents)
        con.collection("named", language="french").insert(1, ONE)
    words.loads, first, second = 0, Direct(tmp_path / "2", 2), Direct(tmp_path / "5", 5)
    with tachiomdb.connect(path, readonly=True) as source:
        assert copy_collections(source, first.connect, False, lambda *state: None) == 61
        with pytest.raises(DataError, match="resume=True"):
            copy_collections(source, first.connect, False, lambda *state: None)
    with first.connect(readonly=True) as source:
        copy_collections(source, second.connect, False, lambda *state: None)
    with second.connect() as con:
        for document in documents:
            np.testing.assert_allclose(
                (found := con.get(document.id)).vectors, document.vectors, atol=1e-3
            )
            np.testing.assert_equal(found[2:], document[2:])
        assert (con.stats().vectors, con.stats().model, words.loads) == ("float16", "words", 0)
        assert (con.collection("named").stats().language, con.collections()) == (
            "french",
            ["named"],
        )
        con.drop_collection("named")
        assert con.collections() == [] and len(con) == 60


def test_settings_are_recorded_on_all_shards_or_finished_later(direct):
    direct.connect().close()
    direct.down = {1}
    with pytest.raises(ShardError, match="shard 1"):
        direct.connect(collection="named", allow_partial=True)
    direct.down = set()
    with direct.connect() as con:
        assert con.collections() == []
        con.upsert_many(Document(key, ONE, text="running") for key in range(9))
        with pytest.raises(ProgrammingError, match="dimension of the shards is 4, not 48"):
            direct.connect(model=WordEncoder())
        assert con.model_info() is None
        tachiomdb.connect(direct.paths[0], language="german").close()
        for call in (con.check, lambda: con.search("run", mode="keyword")):
            with pytest.raises(tachiomdb.DatabaseError, match="differ in"):
                call()
    with direct.connect() as con:
        assert [stats.language for stats in con.shard_stats()] == ["german"] * 3


def test_the_first_writer_settles_the_dimension_for_all_shards(direct, shards):
    with direct.connect() as other:
        shards.upsert(next(key for key in range(9) if shard_of(key, 3) == 1), ONE)
        with pytest.raises(DataError, match="dimension 8, but the database has 4"):
            other.upsert(next(key for key in range(9) if shard_of(key, 3) == 2), np.ones((1, 8)))


def test_shard_0_is_needed_for_the_dimension_only_while_all_shards_are_empty(direct, shards):
    on_1, on_2 = (next(key for key in range(9) if shard_of(key, 3) == at) for at in (1, 2))
    with direct.connect() as other:
        direct.down = {0}
        with pytest.raises(ShardError, match="shard 0"):
            shards.upsert(on_1, ONE)
        direct.down = set()
        shards.upsert(on_1, ONE)
        direct.down = {0}
        with pytest.raises(DataError, match="dimension 8, but the database has 4"):
            other.upsert(on_2, np.ones((1, 8)))
        other.upsert(on_2, ONE)
        direct.down = set()
    assert len(shards) == 2


def test_an_insert_that_is_sent_again_replaces_only_its_own_document(direct, shards):
    shards.insert(1, ONE)
    served, client = direct.served[shard_of(1, 3)], shards._caller._client
    for vectors, outcome in ((ONE, type(None)), (ONE * [1, 1, 1, 1.4], IntegrityError)):
        call = Call(client, "insert", ([Document(1, vectors)], False))
        assert type(served.serve(call, time.time() + 9, True)) is outcome


def test_a_collection_is_opened_once_until_it_is_dropped(shards):
    with shards.collection("named") as named:
        named.insert(1, ONE)
    assert shards.collection("named") is named and len(named) == 1
    shards.drop_collection("named")
    assert len(shards.collection("named")) == 0


def test_an_id_has_the_same_shard_in_every_release():
    assert [shard_of(key, 1000) for key in (1, "1", -5, "é")] == [726, 849, 755, 963]
