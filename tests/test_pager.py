"""A search reads, and verifies, only the chunks that it needs."""

import mmap
from collections import Counter

import pytest
from oracle import Language

import tachiomdb
from tachiomdb import DatabaseError
from tachiomdb.storage import keys, platform
from tachiomdb.storage.parts import PartReader
from tachiomdb.storage.readahead import address_of

ARRAYS = ["centroids", "graph", "postings", "topics", "codes", "copies"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A file with many chunks of every array, and a query."""
    language, path = Language(64, words=30_000), tmp_path_factory.mktemp("large") / "test.tdb"
    with tachiomdb.connect(path) as con:
        con.load(language.documents(8000))
    return path, language.rare_query(4)


@pytest.fixture
def verified(monkeypatch):
    """The part, name and number of each chunk that gets an address."""
    seen, real = [], PartReader.chunk_address

    def chunk_address(part, txn, name, number):
        seen.append((part.number, name, number))
        return real(part, txn, name, number)

    monkeypatch.setattr(PartReader, "chunk_address", chunk_address)
    return seen


def test_only_needed_chunks_are_read_and_only_once(large, verified):
    path, query = large
    with tachiomdb.connect(path, readonly=True) as con:
        assert con.get(5) is not None
        counts = Counter(name for _, name, _ in verified)
        assert counts.pop("centroids") <= 45 and counts == {"codes": 1, "copies": 1}
        first, read = con.search(query).fetchall(), len(verified)
        assert con.search(query).fetchall() == first and len(set(verified)) == len(verified) == read
        read_bytes = sum(
            map(
                len,
                con._transactions.read(lambda s: [s.txn.require(keys.chunk(*c)) for c in verified]),
            )
        )
    assert {name for _, name, _ in verified} == set(ARRAYS) and read_bytes < path.stat().st_size / 2


@pytest.mark.damages
@pytest.mark.parametrize("name", ARRAYS)
def test_a_damaged_chunk_is_found_as_it_is_first_needed(large, verified, tmp_path, name):
    path, query = large
    with tachiomdb.connect(path, readonly=True) as con:
        con.search(query)
        key = keys.chunk(*next(chunk for chunk in verified if chunk[1] == name))
        value = con._transactions.read(lambda snapshot: bytes(snapshot.txn.require(key)))
    (damaged := tmp_path / "damaged.tdb").write_bytes(
        path.read_bytes().replace(value, value[:-1] + bytes([value[-1] ^ 1]))
    )
    with (
        tachiomdb.connect(damaged, readonly=True) as con,
        pytest.raises(DatabaseError, match="checksum"),
    ):
        con.search(query)


def test_the_system_is_asked_for_the_very_pages_of_the_values(large, verified, monkeypatch):
    path, query = large
    with tachiomdb.connect(path, readonly=True) as con:
        con.search(query)
        advice = []
        monkeypatch.setattr(platform, "advise", lambda *given: advice.append(given))

        def ask(snapshot):
            txn = snapshot.txn
            wanted = [keys.HEAD, *(keys.chunk(*chunk) for chunk in verified)]
            txn.ask_for(wanted)
            values = filter(txn.stays_in_place, map(txn.require, wanted))
            return [(address_of(value), len(value)) for value in values]

        spans = con._transactions.read(ask)
    first, *asked, last = advice
    assert (first[2], last[2]) == ("random", "normal") and first[:2] == last[:2]
    assert {
        (at - at % mmap.PAGESIZE, at % mmap.PAGESIZE + size, "soon") for at, size in spans
    } <= set(asked)
    assert len(asked) <= len(verified) + 1
