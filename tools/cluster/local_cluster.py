"""A Ray cluster on loopback, for tests and benchmarks. Each node has a home folder of its own.

By itself Ray listens on the machine's routable address, reports its usage, and asks the clouds'
metadata addresses where it is. All three are switched off, and it starts only where no other
address can be reached: under `tools/cluster/offline`.
"""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

import platformdirs
import psutil

_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which makes Ray use loopback alone
    "RAY_health_check_period_ms": "500",  # so that a killed node is soon known to be dead
    "RAY_health_check_initial_delay_ms": "500",
}
os.environ.update(_SETTINGS)  # Ray reads some as it is imported, so import this first


def has_only_loopback() -> bool:
    return all(name == "lo" or not own.isup for name, own in psutil.net_if_stats().items())


class Cluster:
    """Node 0 is the head. As a context, it connects this process and ends all that it started."""

    def __init__(self, folder: Path, cpus: list[int]) -> None:
        self.homes = [folder / f"node-{number}" for number in range(len(cpus))]
        self._cpus = cpus
        self._nodes: dict[int, Any] = {}

    def start(self, number: int) -> None:
        (home := self.homes[number]).mkdir(parents=True, exist_ok=True)
        # With a provider named, Ray does not ask any cloud whether it is running there.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        kernels = os.environ.get("TACHIOMDB_CACHE") or platformdirs.user_cache_dir("tachiomdb")
        with patch.dict(os.environ, HOME=str(home), TACHIOMDB_CACHE=kernels):
            self._nodes[number] = self._ray.add_node(
                node_ip_address="127.0.0.1",
                num_cpus=self._cpus[number],
                labels={"number": str(number)},
                object_store_memory=1 << 30,
                include_dashboard=False,
            )

    def processes(self, number: int) -> list[psutil.Process]:
        started = (own for kind in self._nodes[number].all_processes.values() for own in kind)
        roots = [psutil.Process(own.process.pid) for own in started if own.process.poll() is None]
        return [process for root in roots for process in (root, *root.children(recursive=True))]

    def actors(self) -> list[psutil.Process]:
        """The processes that serve shards."""
        found = []
        for process in (own for number in self._nodes for own in self.processes(number)):
            with suppress(psutil.Error):
                found += [process] if "ray::ShardActor" in " ".join(process.cmdline()) else []
        return found

    def kill(self, number: int) -> None:
        """All of a node's processes at once, as a power cut would."""
        for process in self.processes(number):
            with suppress(psutil.Error):
                process.kill()
        self._ray.remove_node(self._nodes.pop(number), allow_graceful=False)

    def __enter__(self) -> Self:
        if not has_only_loopback():
            raise RuntimeError("Ray is started only under tools/cluster/offline")
        import ray.cluster_utils

        self._ray = ray.cluster_utils.Cluster()
        try:
            self.start(0)
            # While there is no other node, to which this process might otherwise attach.
            ray.init(self._ray.address, log_to_driver=False, logging_level="error")
            for number in range(1, len(self._cpus)):
                self.start(number)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        sys.modules["ray"].shutdown()
        for number in sorted(self._nodes, reverse=True):
            self.kill(number)
        self._ray.shutdown()
