"""Kill actors and a whole node while clients write and search, and see that nothing is lost."""

import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import click
import numpy as np
import psutil
from local_cluster import Cluster

from tachiomdb import Document, ShardError
from tachiomdb.integrations.ray import connect_shards
from tachiomdb.types import MODES

_FOLDER, _SHARDS, _BATCH = "~/kills", 4, 8


def document(number: int, version: int) -> Document:
    vectors = np.random.default_rng(number).standard_normal((200, 32))
    return Document(number, vectors, text=f"all n{number}", metadata={"version": version})


class Workload:
    """`acknowledged` has each id's last version that a write returned from."""

    def __init__(self, timeout: float) -> None:
        self.acknowledged: dict[int, int] = {}
        self.events: Counter[str] = Counter()
        self.stop, self._timeout = threading.Event(), timeout

    def write(self) -> None:
        with connect_shards(_FOLDER, timeout=self._timeout) as con:
            for version in count():
                new = range(version * _BATCH, (version + 1) * _BATCH)
                old = random.sample(range(new.start), min(new.start, _BATCH))
                for write, ids in ((con.insert_many, new), (con.upsert_many, old)):
                    while not self.stop.is_set():
                        try:
                            write(document(number, version) for number in ids)
                        except ShardError:
                            self.events["writes that failed and were repeated"] += 1
                            continue
                        self.acknowledged.update(dict.fromkeys(ids, version))
                        self.events["writes"] += 1
                        break
                if self.stop.wait(0.02):
                    return

    def search(self) -> None:
        """Each search asks for all of some acknowledged documents, which lie on every shard."""
        with connect_shards(_FOLDER, timeout=self._timeout) as con:
            while not self.stop.wait(0.01):
                due = dict(self.acknowledged)
                ids, mode = random.sample(list(due), min(len(due), 40)), random.choice(MODES)
                keywords = None if mode == "semantic" else "all"
                try:
                    hits = con.search(np.ones((2, 32)), 50, ids=ids, mode=mode, keywords=keywords)
                except ShardError:
                    self.events["searches that raised"] += 1
                    continue
                found = {hit.id: hit.metadata["version"] for hit in hits}
                is_whole = all(found.get(number, -1) >= due[number] for number in ids)
                self.events["whole searches" if is_whole else "SHORT SEARCHES"] += 1

    def wait_for_writes(self) -> None:
        due, deadline = self.events["writes"] + 5, time.monotonic() + 120
        while self.events["writes"] < due:
            if time.monotonic() > deadline:
                raise click.ClickException("the shards did not recover")
            time.sleep(0.05)


def kill_actors(cluster: Cluster, workload: Workload, kills: int) -> None:
    while kills:
        workload.wait_for_writes()
        time.sleep(random.random() / 2)
        with suppress(psutil.Error, IndexError):
            random.choice(cluster.actors()).kill()
            workload.events["actors killed"] += 1
            kills -= 1


@click.command(help=__doc__)
@click.option("--kills", default=20)
@click.option("--timeout", default=4.0)
def main(kills: int, timeout: float) -> None:
    workload = Workload(timeout)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(Path(scratch), [1, 1]) as cluster,
        connect_shards(_FOLDER, _SHARDS, timeout=60) as con,
        ThreadPoolExecutor() as pool,
    ):
        files = sorted(Path(scratch).rglob("*.tdb"))
        clients = [pool.submit(workload.write), pool.submit(workload.search)]
        try:
            kill_actors(cluster, workload, kills // 2)
            workload.wait_for_writes()
            cluster.kill(1)
            time.sleep(3 * timeout)
            cluster.start(1)
            returned = time.monotonic()
            workload.wait_for_writes()
            click.echo(
                f"writes went on {time.monotonic() - returned:.1f} s after the node returned"
            )
            kill_actors(cluster, workload, kills - kills // 2)
            workload.wait_for_writes()
        finally:
            workload.stop.set()
        for client in clients:
            client.result()
        stored = {own.id: own.metadata["version"] for own in con.scan()}
        lost = sum(stored.get(number, -1) < due for number, due in workload.acknowledged.items())
        con.check()
        moved = files != sorted(Path(scratch).rglob("*.tdb"))
        click.echo(f"{dict(workload.events)}; {con.stats().trainings} trainings")
    click.echo(f"of {len(workload.acknowledged)} acknowledged documents, {lost} are lost or stale")
    if lost or moved or workload.events["SHORT SEARCHES"]:
        raise click.ClickException("a guarantee was broken")


if __name__ == "__main__":
    main()
