"""Every key in the file. Each starts with a kind byte; numbers are big-endian, so they sort."""

import hashlib

from tachiomdb.types import Id

FORMAT = b"F"
NAME = b"G"  # + name: the prefix of that collection's keys
NAMED = b"c"  # + eight bytes, which complete such a prefix, + any of the keys below

HEAD = b"H"
ID = b"I"  # + id: its row
STAMP = b"J"  # + block + field: the count and checksum of those entries
ENTRY = b"K"  # + block + field + term + place: a row's value of a metadata field
LIVE = b"L"  # + chunk number: a piece of the bitmap of live rows
MANIFEST = b"M"
MODEL = b"N"  # the text encoder, if there is one
PART = b"P"  # + part number + array name + chunk number: a piece of one of a part's arrays
RECORD = b"R"  # + row: id, token count, text and metadata
COPY = b"V"  # + row: the stored copy of the vectors, and the token ids
KINDS = frozenset([HEAD, ID, STAMP, ENTRY, LIVE, MANIFEST, MODEL, PART, RECORD, COPY])

_LONGEST_PLAIN_ID = 200  # LMDB keys end at 511 bytes


def numbered(kind: bytes, number: int) -> bytes:
    return kind + number.to_bytes(8, "big")


def number_in(key: bytes) -> int:
    return int.from_bytes(key[1:9], "big")


def chunk(part: int, name: str, number: int) -> bytes:
    return numbered(numbered(PART, part) + name.encode() + b"\0", number)


def of_collection(name: str) -> bytes:
    return NAME + name.encode()


def of_id(document_id: Id) -> bytes:
    tagged = b"s" + document_id.encode() if isinstance(document_id, str) else b"i%x" % document_id
    if len(tagged) > _LONGEST_PLAIN_ID:
        tagged = b"h" + hashlib.blake2b(tagged, digest_size=32).digest()
    return ID + tagged


def of_run(kind: bytes, block: int, field: bytes) -> bytes:
    return numbered(kind, block) + field


def run_in(stamp_key: bytes) -> tuple[int, bytes]:
    return number_in(stamp_key), stamp_key[9:]
