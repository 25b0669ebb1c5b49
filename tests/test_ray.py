"""Shards on a cluster of two nodes. They run only under tools/cluster/offline."""

import signal
from importlib.util import find_spec

import numpy as np
import pytest
from oracle import WordEncoder, eventually

import tachiomdb
from tachiomdb import DataError, Document, OperationalError, ProgrammingError, ShardError

if not (find_spec("ray") and find_spec("psutil")):
    pytest.skip("it needs the dev extra", allow_module_level=True)

from local_cluster import Cluster, has_only_loopback

if not has_only_loopback():
    pytest.skip("Ray is started only under tools/cluster/offline", allow_module_level=True)

import ray
from test_docs import run_blocks

from tachiomdb.integrations.ray import compact_shards, connect_shards, reshard
from tachiomdb.integrations.ray.sink import ShardSink

ONE = np.ones((1, 4))
MANY = [Document(key, ONE * (key + 1), text=f"ox w{key}") for key in range(20)]


def test_it_starts_no_ray_of_its_own(tmp_path):
    with pytest.raises(ProgrammingError, match="a Ray that you have started"):
        connect_shards(tmp_path / "shards", 2)
    assert not ray.is_initialized() and not (tmp_path / "shards").exists()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), [1, 1]) as running:
        yield running


def files_of(cluster, name):
    return [sorted(path.name for path in (home / name).glob("*.tdb")) for home in cluster.homes]


def test_clients_share_actors_on_both_nodes_until_the_last_leaves(cluster):
    with connect_shards("~/shared", 2) as first, connect_shards("~/shared") as second:
        first.load(MANY)
        assert second.search(ONE, 2).fetchall() == first.search(ONE, 2).fetchall()
        assert second.search("w7", mode="keyword").fetchone().id == 7
        assert sorted(files_of(cluster, "shared")) == [["shard-0-of-2.tdb"], ["shard-1-of-2.tdb"]]
        first.close()
        assert len(cluster.actors()) == 2 and len(second) == 20
        second.backup("~/backup")
        with pytest.raises(OperationalError, match="has shards already"):
            second.backup("~/backup")
        assert sum(done.documents for done in compact_shards("~/shared")) == len(second) == 20
    eventually(lambda: not cluster.actors())
    assert reshard("~/backup", "~/one", 1, node_labels={"number": "1"}) == 20
    assert files_of(cluster, "one") == [[], ["shard-0-of-1.tdb"]]
    with connect_shards("~/one") as con:
        con.backup("~/one-backup")
        with pytest.raises(OperationalError, match="2 shards of another database"):
            con.backup("~/backup", overwrite=True)
    assert (cluster.homes[0] / "one-backup" / "1-shards").exists()
    with pytest.raises(ProgrammingError, match="has 2 shards, not 3"):
        connect_shards("~/shared", 3)
    with pytest.raises(OperationalError, match="pass shards="):
        connect_shards("~/absent")
    next(cluster.homes[1].glob("shared/*.tdb")).unlink()
    with pytest.raises(ShardError, match="no live node has its file"):
        connect_shards("~/shared", 2)


def test_a_killed_actor_or_node_loses_nothing_and_hides_nothing(cluster):
    with (
        connect_shards("~/kills", 2, timeout=60) as con,
        connect_shards("~/kills", timeout=1) as hasty,
    ):
        con.insert_many(MANY[:10])
        for actor in cluster.actors():
            actor.kill()
        con.insert_many(MANY[10:])
        assert hasty.search(ONE, 30).rowcount == 20
        (stopped := cluster.actors()[0]).send_signal(signal.SIGSTOP)
        for call in (lambda: hasty.search(ONE), hasty.check):
            with pytest.raises(ShardError, match="no answer in 1 s"):
                call()
        stopped.send_signal(signal.SIGCONT)

        before = files_of(cluster, "kills")
        lost = int(before[1][0].split("-")[1])
        cluster.kill(1)
        with pytest.raises(ShardError, match=f"shard {lost}: no answer"):
            hasty.search(ONE)
        with pytest.raises(ShardError) as caught:
            hasty.upsert_many(MANY)
        assert caught.value.committed == [1 - lost]
        with pytest.raises(ShardError, match="no live node has its file"):
            connect_shards("~/kills", 2)
        with connect_shards("~/kills", timeout=100, allow_partial=True) as lenient:
            assert lenient.search(ONE).missing_shards == [lost]
        cluster.start(1)
        assert con.search(ONE, 30).rowcount == hasty.search(ONE, 30).rowcount == 20
        assert files_of(cluster, "kills") == before
        con.check()


def test_a_job_that_runs_twice_stores_each_row_once(cluster):
    rows = [
        {
            "id": d.id,
            "vectors": np.repeat(d.vectors, 1 + d.id % 3, 0),
            "text": d.text,
            "n": d.id or None,
        }
        for d in MANY
    ]
    ray.data.from_items(rows, override_num_blocks=3).write_datasink(ShardSink("~/job", 2))
    as_lists = [row | {"vectors": row["vectors"].tolist()} for row in rows]
    ray.data.from_items(as_lists, override_num_blocks=2).write_datasink(ShardSink("~/job", 2))
    with connect_shards("~/job") as con:
        assert len(con) == 20 and con.stats().due == ()
        found = con.get(5)
        assert (found.vectors.tolist(), *found[3:]) == ([[6] * 4] * 3, "ox w5", {"n": 5})
    with pytest.raises(DataError, match="needs an 'id'"):
        ray.data.from_items([{"text": "ox"}]).write_datasink(ShardSink("~/job"))


def test_the_python_blocks_of_the_manual_run(cluster, monkeypatch):
    import oracle

    ray.cloudpickle.register_pickle_by_value(oracle)
    monkeypatch.setattr(tachiomdb, "DEFAULT_MODEL", WordEncoder())
    monkeypatch.setattr(ray, "init", lambda address: None)
    rows = [{"id": "b", "text": "Coffee is roasted."}, {"id": "c", "text": "A walrus."}]
    monkeypatch.setattr(ray.data, "read_parquet", lambda path: ray.data.from_items(rows))
    assert run_blocks("docs/shards.md") == 3
