import gc
import signal
import sys
from contextlib import ExitStack, suppress

import numpy as np
import pytest

import tachiomdb
from tachiomdb import (
    BusyError,
    ClosedError,
    Document,
    IntegrityError,
    OperationalError,
    ProgrammingError,
)
from tachiomdb.engine.parts.slab import SlabWriter
from tachiomdb.engine.search import scoring
from tachiomdb.storage import fields

EYE = np.eye(4, dtype=np.float32)


def ids(con):
    return [document.id for document in con.scan()]


def raising(error):
    def fail(*args):
        raise error

    return fail


@pytest.fixture
def other(con, path):
    with tachiomdb.connect(path, maintenance="manual", timeout=0.05) as connection:
        yield connection


def test_a_transaction_sees_its_own_writes_and_others_do_not(con, other):
    con.insert("old", EYE[:1])
    with con.transaction():
        con.insert("new", EYE[1:2])
        con.delete("old")
        assert con.in_transaction and [hit.id for hit in con.search(EYE)] == ["new"]
        assert [hit.id for hit in other.search(EYE)] == ["old"]
    assert ids(other) == ["new"] and not con.in_transaction


def test_rollback_undoes_even_the_dimension(con):
    con.begin()
    con.insert("a", EYE)
    con.search(EYE)
    con.rollback()
    con.insert("b", np.ones((1, 40)))
    assert [hit[:2] for hit in con.search(np.ones((1, 40)))] == [("b", pytest.approx(40))]


def test_nested_blocks_are_savepoints(con):
    with con.transaction():
        con.insert("a", EYE)
        with pytest.raises(ZeroDivisionError), con.transaction():
            con.insert("b", EYE)
            with con.transaction():
                con.delete("a")
            raise ZeroDivisionError
        with con.transaction():
            con.insert("c", EYE)
    assert ids(con) == ["a", "c"]


def test_a_failed_call_changes_nothing_and_the_transaction_goes_on(con):
    with con.transaction():
        con.insert("a", EYE)
        with pytest.raises(IntegrityError):
            con.insert_many([Document("b", EYE), Document("a", EYE)])
        con.insert("c", EYE)
    assert ids(con) == ["a", "c"]


def test_an_interrupt_in_a_call_rolls_the_transaction_back(con, other, monkeypatch):
    con.begin()
    con.insert("a", EYE)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fields, "change_entries", raising(KeyboardInterrupt))
        con.insert("b", EYE)
    other.insert("unblocked", EYE)
    for call in (lambda: con.insert("c", EYE), con.commit):
        with pytest.raises(OperationalError, match="rolled back"):
            call()
    assert ids(con) == ["unblocked"]


@pytest.mark.filterwarnings("ignore:Exception ignored in.*gc_callback")  # Hypothesis's own
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timers")
def test_interrupts_at_random_moments_leave_no_half_and_no_lock(con, other):
    def pairs():
        with con.transaction():
            con.upsert("a", EYE, metadata={"n": number})
            with con.transaction():
                con.upsert("b", EYE, metadata={"n": number})
        con.upsert_many(Document(key, EYE, metadata={"n": -number}) for key in "ab")
        with con.snapshot():
            con.search(EYE)

    rng, number = np.random.default_rng(0), 0
    pairs()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for number in range(400):  # noqa: B007
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3))
                for _ in range(50):
                    pairs()
            except KeyboardInterrupt:
                pass
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert not con.in_transaction
            assert con.get("a").metadata == con.get("b").metadata
            other.delete("nothing")
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("explicit", [False, True])
def test_a_commit_that_fails_while_sealing_changes_nothing(
    con, language, small_limits, monkeypatch, explicit
):
    con.load(language.documents(60))
    before, more = con.stats(), language.documents(10, first=60)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(SlabWriter, "finish", raising(MemoryError))
        if explicit:
            con.begin()
        con.insert_many(more)
        con.commit()
    assert con.stats() == before and not con.in_transaction
    con.insert_many(more)
    assert con.stats().segments == before.segments + 1


def test_a_snapshot_keeps_its_state_through_a_reclustering(con, other, language, small_limits):
    con.load(language.documents(100))
    query = language.query()
    expected = con.search(query).fetchall()
    with con.snapshot():
        for _ in range(3):
            other.load(language.documents(120))
            other.search(query)
        with con.snapshot():
            assert con.search(query).fetchall() == expected and len(con) == 100
    assert con.search(query).fetchall() == other.search(query).fetchall() != expected


def test_snapshot_blocks_may_end_in_any_order(con, other):
    first, second = con.snapshot(), con.snapshot()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        other.insert("a", EYE)
        assert len(con) == 0
    assert len(con) == 1


def test_snapshot_blocks_in_a_transaction_may_end_in_any_order(con):
    with con.transaction():
        first = con.snapshot()
        first.__enter__()
        with con.snapshot():
            first.__exit__(None, None, None)
            with pytest.raises(ProgrammingError, match="snapshot"):
                con.insert("refused", EYE)
        con.insert("kept", EYE)
    assert ids(con) == ["kept"]


def test_an_interrupt_while_documents_are_drawn_rolls_back(con):
    con.begin()
    con.insert("a", EYE)
    with pytest.raises(KeyboardInterrupt):
        con.insert_many(map(raising(KeyboardInterrupt), [1]))
    with pytest.raises(OperationalError, match="rolled back"):
        con.commit()
    assert len(con) == 0


@pytest.mark.parametrize("block", ["snapshot", "transaction", "cursor"])
def test_a_signal_handler_may_close_during_a_search(con, language, monkeypatch, block):
    def score_after_handler(*args):
        with suppress(ProgrammingError):
            con.close()
        return score_copies(*args)

    con.insert_many(language.documents(20, tokens=200))
    query, score_copies, found = language.query(), scoring.score_copies, None
    expected = con.search(query).fetchall()
    monkeypatch.setattr(scoring, "score_copies", score_after_handler)
    with suppress(ClosedError), getattr(con, block)():
        found = con.search_many([query])
    assert found == [expected]


def test_calls_in_the_wrong_place_raise(con):
    with con.transaction():
        for call in (con.begin, con.commit, con.rollback, con.maintain, con.recluster):
            with pytest.raises(ProgrammingError):
                call()
        with pytest.raises(ProgrammingError, match="load"):
            con.load([])
        with con.snapshot(), pytest.raises(ProgrammingError, match="snapshot"):
            con.insert("a", EYE)
        con.insert("b", EYE)
    with con.snapshot():
        for call in (con.begin, con.maintain, lambda: con.delete("b")):
            with pytest.raises(ProgrammingError, match="snapshot"):
                call()
    con.commit()
    con.rollback()
    assert ids(con) == ["b"]


def test_closing_with_a_transaction_open_rolls_back_and_raises(con, other):
    con.begin()
    con.insert("a", EYE)
    with pytest.raises(ProgrammingError, match="rolled back"):
        con.close()
    other.insert("b", EYE)
    assert ids(other) == ["b"]


def test_a_dropped_connection_rolls_back(path, other):
    dropped = tachiomdb.connect(path)
    dropped.begin()
    dropped.insert("a", EYE)
    del dropped
    gc.collect()
    other.insert("b", EYE)
    assert ids(other) == ["b"]


def test_a_thread_cannot_wait_for_its_own_other_connection(con, other):
    with con.transaction(), pytest.raises(BusyError, match="another connection"):
        other.insert("a", EYE)


def test_a_block_left_without_its_exit_keeps_no_lock_and_takes_no_calls(con, other):
    def interrupt_exit(frame, event, argument):
        if frame.f_code.co_name == "_exit":
            raise KeyboardInterrupt

    tracer = sys.gettrace()
    with pytest.raises(KeyboardInterrupt) as kept, con.transaction():
        con.insert("lost", EYE)
        sys.settrace(interrupt_exit)
    sys.settrace(tracer)
    other.insert("unblocked", EYE)
    con.insert("later", EYE)
    assert ids(other) == ["unblocked", "later"] and kept.tb


def test_looking_at_a_block_does_not_end_it(con):
    block = con.transaction()
    assert hasattr(block, "__exit__")
    with block, ExitStack() as stack:
        stack.enter_context(con.transaction())
        con.insert("a", EYE)
        assert hasattr(block, "__exit__") and con.in_transaction
    assert ids(con) == ["a"]


def test_a_dropped_block_rolls_back(con, other):
    block = con.transaction()
    block.__enter__()
    con.insert("a", EYE)
    del block
    other.insert("b", EYE)
    assert ids(con) == ["b"]


def test_savepoints_work_after_more_writes_than_lmdb_keeps_in_memory(con):
    def fill_pages(writer):
        for number in range(140_000 * 2):  # two to a page, and LMDB keeps 131,071 pages
            writer.txn.put(b"~%08d" % number, bytes(1900), last=True)

    with pytest.raises(ZeroDivisionError), con.transaction():
        con._transactions.write(fill_pages)
        for number in range(200):
            with suppress(KeyError), con.transaction():
                con.insert_many(Document((number * 50 + i), np.ones((300, 4))) for i in range(50))
                if number % 2:
                    raise KeyError
        assert len(con) == 5000 and 49 in con and 50 not in con
        raise ZeroDivisionError


def test_an_undone_delete_leaves_the_vectors_where_searches_know_them(con, other, language):
    documents, query = language.documents(5, tokens=200), language.query()
    con.insert_many(documents)
    expected = other.search(query).fetchall()
    with con.transaction(), suppress(KeyError), con.transaction():
        con.delete(range(5))
        raise KeyError
    for _ in range(5):  # to reuse any freed page
        con.upsert_many(language.documents(5, first=10, tokens=200))
    assert other.search(query, ids=range(5)).fetchall() == expected
