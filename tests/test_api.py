import datetime
import enum
import uuid
from decimal import Decimal
from pathlib import PurePosixPath

import numpy as np
import pytest

import tachiomdb
from tachiomdb import ClosedError, DataError, Document, IntegrityError, ProgrammingError
from tachiomdb.engine import limits
from tachiomdb.storage import copies

EYE = np.eye(4, dtype=np.float32)


def test_a_document_comes_back(con):
    metadata = {
        "nested": {"list": [1, 2.5, None, True, b"\0"], "huge": -(10**30)},
        "day": datetime.date(2024, 2, 29),
        "moment": datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC),
    }
    con.insert("a", EYE[:2] * 3, token_ids=[7, 1 << 40], text="é" * 999, metadata=metadata)
    document = con.get("a")
    np.testing.assert_allclose(document.vectors, EYE[:2] * 3, rtol=1e-6)
    assert document.token_ids.tolist() == [7, 1 << 40]
    assert (document.id, document.text, document.metadata) == ("a", "é" * 999, metadata)
    (hit,) = con.search(EYE[:2])
    assert hit == ("a", pytest.approx(6), "é" * 999, metadata, pytest.approx(3))
    assert con.get("b") is None and "b" not in con and "a" in con and len(con) == 1


def test_ids_come_back_as_given(con):
    ids = [1, "1", -1, "", "a" * 5000, "a" * 5001, "\0", uuid.uuid4().int, "ключ"]
    con.insert_many(Document(document_id, EYE) for document_id in ids)
    con.insert(np.int16(9), EYE, metadata={"n": np.float32(0.5), "t": (np.int8(1), np.True_)})
    con.insert(np.str_("numpy"), EYE)
    con.insert(enum.StrEnum("Kind", ["plain"]).plain, EYE)
    assert [document.id for document in con.scan()] == [*ids, 9, "numpy", "plain"]
    assert con.get(9).metadata == {"n": 0.5, "t": (1, True)}


class Tensor:
    """Like torch's: NumPy can read it only once detached, on the CPU and in float32."""

    def __init__(self, values, steps=()):
        self.values, self.steps = values, steps

    def __getattr__(self, name):
        if name not in ("detach", "cpu", "float"):
            raise AttributeError(name)
        return lambda: Tensor(self.values, (*self.steps, name))

    dtype = "torch.bfloat16"

    def __array__(self, dtype=None, copy=None):
        if set(self.steps) != {"detach", "cpu", "float"}:
            raise TypeError("not readable yet")
        return self.values


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        Tensor,
        lambda vectors: [Tensor(row) for row in vectors],
        lambda vectors: np.ma.masked_equal([*vectors, [9] * 4], 9),
        lambda vectors: np.array([*vectors, [1e-60] * 4]),
        lambda vectors: vectors[None],
        lambda vectors: vectors.astype(">f8"),
        lambda vectors: vectors.astype(np.float16),
        lambda vectors: vectors.astype(int),
        lambda vectors: np.frombuffer(b"\0" + vectors.tobytes(), "f4", offset=1).reshape(-1, 4),
    ],
)
def test_vectors_in_any_form(con, form):
    vectors = np.array([[127, 2, 3, 4], [0, -127, 0, 1]], np.float32)
    con.insert("a", form(vectors))
    np.testing.assert_array_equal(con.get("a").vectors, vectors)
    assert con.search(form(vectors)).fetchone().score == (vectors**2).sum()


def test_padding_is_dropped_with_its_token_ids(con):
    padded = np.array([[0, 0], [-1, 0], [0, 0]], np.float32)
    con.insert("a", padded, token_ids=[[-100, 5, 0]])
    assert con.get("a").token_ids.tolist() == [5]
    hit = con.search(-padded).fetchone()
    assert hit.score == hit.mean_score == -1


def test_upsert_update_and_delete(con):
    con.insert_many([Document("a", EYE[:1], text="old"), Document("b", EYE[1:2], text="kept")])
    with pytest.raises(IntegrityError, match="'a' exists"):
        con.insert("a", EYE)
    con.upsert_many([Document("a", EYE[3:]), Document("a", EYE[2:3])])
    con.update("b", metadata={"new": 1})
    with pytest.raises(IntegrityError, match="'c' does not exist"):
        con.update("c", metadata={})
    assert con.scan().fetchall() == [Document("b", text="kept", metadata={"new": 1}), Document("a")]
    assert con.search(EYE[2:3]).fetchone()[:2] == ("a", 1)
    assert (con.delete("ab"), con.delete(["a", "a", "c"]), con.delete("b"), len(con)) == (
        0,
        1,
        1,
        0,
    )
    with pytest.raises(DataError, match="needs the ids"):
        con.delete()


def test_the_cursor_has_pep_249_shapes(con):
    con.insert_many(Document(number, EYE[:1] * (number + 1)) for number in range(6))
    cursor = con.cursor()
    assert (cursor.description, cursor.rowcount, cursor.connection) == (None, -1, con)
    with pytest.raises(ProgrammingError, match="nothing to fetch"):
        cursor.fetchone()
    assert cursor.search(EYE[:1]) is cursor and cursor.rowcount == 6
    assert [column[0] for column in cursor.description] == list(tachiomdb.Hit._fields)
    cursor.arraysize = 2
    batches = [[cursor.fetchone()], cursor.fetchmany(), cursor.fetchmany(1), cursor.fetchall()]
    assert [[hit.id for hit in batch] for batch in batches] == [[5], [4, 3], [2], [1, 0]]
    assert cursor.fetchone() is None and cursor.fetchall() == []


def test_writing_while_scanning(con):
    con.insert_many(Document(number, EYE) for number in range(600))
    seen = []
    with con.transaction():
        for document in con.scan():
            seen.append(document.id)
            con.upsert(document.id, EYE)
            con.delete(599)
    assert seen == list(range(599))


def test_closed_things_raise(con):
    con.insert("a", EYE)
    closed, left_open, scanning = con.search(EYE), con.search(EYE), con.scan()
    closed.close()
    with pytest.raises(ClosedError, match="cursor is closed"):
        closed.fetchone()
    con.close()
    con.close()
    calls = [con.cursor, con.stats, con.begin, con.commit, con.rollback, con.maintain, con.scan]
    calls += [con.recluster, left_open.fetchall, scanning.fetchone, con.__len__, con.__enter__]
    calls += [con.transaction().__enter__, con.snapshot().__enter__, lambda: con.load([])]
    calls += [lambda: con.search(EYE), lambda: con.get("a"), lambda: con.insert("b", EYE)]
    for call in calls:
        with pytest.raises(ClosedError, match="connection is closed"):
            call()


def test_load_keeps_the_batches_before_a_bad_document(con, language, monkeypatch):
    monkeypatch.setattr(limits, "LOAD_BYTES", 10_000)
    with pytest.raises(DataError, match=r"'bad' has dimension 4.* (\d+) documents were") as caught:
        con.load([*language.documents(50), Document("bad", EYE)])
    assert 40 < len(con) <= 50 and f"{len(con)} documents were stored" in str(caught.value)


def test_load_reports_progress_and_prints_nothing(con, language, small_limits, capfd):
    reports = []
    con.load(iter(language.documents(100)), progress=lambda *report: reports.append(report))
    assert reports[0] == ("storing", 100, 100) and reports[-1] == ("indexing", 100, 100)
    assert capfd.readouterr() == ("", "")


def test_small_documents_past_the_copying_budget(con, monkeypatch):
    monkeypatch.setattr(copies, "COPIED_BYTES", 1000)
    for number in range(1, 40):
        con.insert(number, EYE[:1] * number)
        assert [round(hit.score) for hit in con.search(EYE[:1], 50)] == list(range(number, 0, -1))


def test_values_of_other_libraries_are_stored_and_found(con):
    name, price = uuid.uuid4(), Decimal("19.990")
    given = {"price": price, "owner": name, "path": PurePosixPath("a/b"), "tags": np.array(["x"])}
    given |= {"when": np.datetime64("NaT"), "count": Decimal(2**70 + 1), "one": np.array(1)}
    rows = np.empty(2, object)
    rows[:] = np.ones(4), np.arange(4.0)
    con.insert(name, rows, metadata=given)
    found = con.get(name)
    assert found.id == str(name) and str(found.metadata["price"]) == "19.990"
    assert found.metadata == given | {
        "owner": str(name),
        "path": "a/b",
        "tags": ["x"],
        "when": None,
    }
    assert np.allclose(found.vectors, rows.tolist(), atol=0.01)
    for where in ({"price": 19.99}, {"price": {"$gt": Decimal("19.9")}}, {"owner": name}):
        assert con.count(where) == 1
    assert (con.count({"count": 2**70 + 1}), con.count({"count": 2**70})) == (1, 0)
    with pytest.raises(tachiomdb.DataError, match="over 1000 digits"):
        con.update(name, metadata={"huge": Decimal("1e999999999")})
    assert con.delete(name) == 1
