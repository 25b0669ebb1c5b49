"""Copying a file, or shards, into other shards. It needs no model."""

from collections.abc import Callable, Iterator

from tachiomdb.connection import Connection
from tachiomdb.errors import DataError
from tachiomdb.sharded.connection import ShardedConnection
from tachiomdb.sharded.cursor import matching_ids
from tachiomdb.types import Document, Progress, silent
from tachiomdb.words.analyser import DEFAULT_LANGUAGE

_BATCH_VALUES = 1 << 23


def _documents(source: Connection | ShardedConnection) -> Iterator[Document]:
    """Every document with its vectors. Shards are read a batch from each at a time."""
    if isinstance(source, Connection):
        yield from source.scan(vectors=True)
        return
    stats, ids = source.stats(), matching_ids(source._caller, None, None)
    # So many documents from every shard together have about `_BATCH_VALUES` numbers.
    values = stats.tokens * (stats.dimension or 0) * source.shards
    step = _BATCH_VALUES * stats.documents // (values + 1) + 1
    for first in range(0, max(map(len, ids.values())), step):
        asked = {shard: (None, own[first : first + step], True) for shard, own in ids.items()}
        for found in source._caller.read("scan", asked, silent).values():
            yield from found


def copy_collections(
    source: Connection | ShardedConnection,
    open_target: Callable[..., ShardedConnection],
    resume: bool,
    progress: Progress,
) -> int:
    """Every collection, with its stored type, model and language; returns how many documents."""
    copied = 0
    for name in (None, *source.collections()):
        own = source.collection(name)
        stats = own.stats()
        vectors = None if stats.vectors == "none" else stats.vectors
        language = None if stats.language == DEFAULT_LANGUAGE else stats.language
        model = own.model_info()
        with open_target(
            collection=name, vectors=vectors, language=language, model=model
        ) as target:
            if not resume and (len(target) or (name is None and target.collections())):
                raise DataError("the new folder has documents already: to go on, pass resume=True")
            copied += target.load(_documents(own), progress=progress)
    return copied
