"""Opening files of earlier formats. Their field names are fixed here for good.

Format 2 can hold all that format 1 did, as it lies: a segment of format 1 is a segment and one slab
without copies. A reader translates the head, the manifest and the model in memory, and the first
commit stores the translation. Parts are read as they are, until maintenance replaces them.
"""

from typing import Any

from tachiomdb.errors import DatabaseError
from tachiomdb.storage import keys
from tachiomdb.storage.packing import pack, unpack
from tachiomdb.storage.transaction import Transaction

FORMAT_VERSION = 2
SIGNATURE = b"tachiomdb "

_HEAD_1 = (
    "stored_as dimension documents tokens churn next_row next_part seal_from unsealed_tokens "
    "trainings copies_dropped"
)
_MODEL_1 = (
    "name revision document_length query_length sample loadable dimension document_sketch "
    "query_sketch"
)
_GENERATION_1 = "part centroids tokens churn end_row"
_SEGMENT_1 = "part generation first_row end_row documents tokens side_centroids"


def signature() -> bytes:
    return SIGNATURE + b"%d" % FORMAT_VERSION


def stored_signature(txn: Transaction) -> bytes:
    return bytes(txn.handle.get(keys.FORMAT, b""))


def check_readable(path: str, stored: bytes) -> None:
    if stored not in (SIGNATURE + b"1", signature()):
        version = stored.removeprefix(SIGNATURE).decode("ascii", "replace")
        raise DatabaseError(
            f"{path!r} has format {version!r}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade tachiomdb"
        )


def _by_name(names: str, values: Any) -> dict[str, Any]:
    return dict(zip(names.split(), values, strict=False))


def upgraded(key: bytes, value: Any) -> dict[str, Any]:
    """The fields of a head, manifest or model. Format 1 stored them as a list."""
    if isinstance(value, dict):
        return value
    if key != keys.MANIFEST:
        return _by_name(_HEAD_1 if key == keys.HEAD else _MODEL_1, value)
    generations, segments = (zip(*rows, strict=True) for rows in value)
    table = _by_name(_SEGMENT_1, segments)
    slabs = table | {"has_copies": [False] * len(value[1])} if table else {}
    return {"generations": _by_name(_GENERATION_1, generations), "segments": table, "slabs": slabs}


def upgraded_shape(shape: dict[str, int] | list[int]) -> dict[str, int]:
    """Of an array in chunks. In format 1, each chunk held a power of two of records."""
    if isinstance(shape, dict):
        return shape
    shift, stride, length = shape
    return {"stride": stride, "length": length, "per_chunk": 1 << shift}


def migrate(txn: Transaction) -> None:
    """As the last step of every commit, so that a file is upgraded along with its first change."""
    if stored_signature(txn) == signature():
        return
    for key in (keys.HEAD, keys.MANIFEST, keys.MODEL):
        if (stored := txn.get(key)) is not None:
            txn.put(key, pack(upgraded(key, unpack(stored))))
    txn.put_signature(signature())
