"""`check` finds values that pass their checksums but contradict each other."""

import mmap

import pytest

import tachiomdb
from tachiomdb import DatabaseError
from tachiomdb.storage import fields, files, keys, liveness

pytestmark = pytest.mark.damages


def reverse_postings(writer):
    key = keys.chunk(writer.manifest().segments[0].part, "postings", 0)
    value = bytes(writer.txn.require(key))
    writer.txn.put(key, value[:-8] + value[-4:] + value[-8:-4])


def overlap_segments(writer):
    manifest = writer.manifest()
    manifest._replace(segments=manifest.segments * 2).write(writer.txn)


FAULTS = {
    "leads elsewhere": lambda w: w.txn.put(keys.of_id(1), (2).to_bytes(8, "big")),
    "do not exist": lambda w: w.txn.put(keys.of_id("ghost"), bytes(8)),
    "missing or misshapen": lambda w: w.txn.delete(keys.numbered(keys.COPY, 60)),
    "is missing": lambda w: w.txn.delete(keys.numbered(keys.RECORD, 1)),
    "differs from their count": lambda w: liveness.set_live(w.txn, 1, False),
    "counts of documents and tokens": lambda w: setattr(w.head, "tokens", 5),
    "metadata index lacks": lambda w: fields.change_entries(
        w.txn, 1, fields.entries_of({"n": 1}), {}
    ),
    "differ from its codes": reverse_postings,
    "out of order": overlap_segments,
    "no known kind": lambda w: w.txn.put(b"Z", b""),
}


@pytest.mark.parametrize("named", FAULTS)
def test_a_contradiction_is_named_and_never_copied(path, language, small_limits, named):
    with tachiomdb.connect(path, maintenance="manual") as con:
        con.load(d._replace(metadata={"n": d.id}) for d in language.documents(60))
        con.insert_many([language.document("in the tail")])
        con.check()
        con._transactions.write(FAULTS[named])
        for call in (con.check, lambda: con.backup(path.with_name("backup"))):
            with pytest.raises(DatabaseError, match=f"test.tdb' is damaged: .*{named}"):
                call()
    assert not path.with_name("backup").exists()


def test_a_damaged_key_is_not_taken_for_an_absent_document(path, language):
    with tachiomdb.connect(path) as con:
        con.insert_many(language.document(f"name-{number:03}") for number in range(400))
    data = path.read_bytes()
    for number in range(0, 400, 7):
        name = b"Isname-%03d" % number
        path.write_bytes(
            data.replace(name, name.replace(b"name", b"nane" if number % 2 else b"mame"))
        )
        with tachiomdb.connect(path) as con, pytest.raises(DatabaseError, match="damaged"):
            con.get(f"name-{number:03}")


def test_a_database_cut_to_nothing_is_not_taken_for_a_new_one(path):
    tachiomdb.connect(path).close()
    path.write_bytes(b"")
    with pytest.raises(DatabaseError, match="held a database"):
        tachiomdb.connect(path)
    assert path.read_bytes() == b""


def test_a_file_cut_inside_its_last_value_is_refused(path):
    with tachiomdb.connect(path, maintenance="manual") as con:
        for number in range(30):  # which leaves free pages, for the tree to move to
            con.upsert("small", [[1.0] * 64], metadata={"n": number})
        con.insert("large", [[1.0] * 64] * 1000)
    path.write_bytes(path.read_bytes()[: -4 * mmap.PAGESIZE])
    assert files.tree_fault(str(path)) is None
    with pytest.raises(DatabaseError, match="cut short"):
        tachiomdb.connect(path)
