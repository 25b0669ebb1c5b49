"""Shards on Ray: one database in several files, each served by an actor on its own node."""

from tachiomdb.errors import needs_extra

with needs_extra("ray", "connecting to shards"):
    import ray  # noqa: F401

from tachiomdb.integrations.ray.connecting import compact_shards, connect_shards, reshard

__all__ = ["compact_shards", "connect_shards", "reshard"]
