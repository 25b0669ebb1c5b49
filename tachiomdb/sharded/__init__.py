"""One database in several files. How calls reach them is left to a `Transport`."""

from tachiomdb.sharded.calls import STARTING, Call, Client, Patience, TooLateError, Transport
from tachiomdb.sharded.connection import ShardedConnection, folder_on_each_machine
from tachiomdb.sharded.copying import copy_collections
from tachiomdb.sharded.options import Options
from tachiomdb.sharded.shard import Shard

__all__ = [
    "STARTING",
    "Call",
    "Client",
    "Options",
    "Patience",
    "Shard",
    "ShardedConnection",
    "TooLateError",
    "Transport",
    "copy_collections",
    "folder_on_each_machine",
]
