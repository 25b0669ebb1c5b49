"""Which maintenance is due, for made-up manifests: no file and no index."""

import math

import numpy as np
import pytest

from tachiomdb import ProgrammingError
from tachiomdb.engine import limits
from tachiomdb.engine.maintenance import policy
from tachiomdb.engine.maintenance.policy import Task
from tachiomdb.kernels.layout import DOCUMENT_BITS
from tachiomdb.storage.manifest import GenerationInfo, Head, Manifest, SegmentInfo

TOKENS = 10  # in each document
OLD = GenerationInfo(part=0, centroids=100, tokens=800, churn=0, end_row=0)
NEW = GenerationInfo(part=1, centroids=100, tokens=1600, churn=5000, end_row=20)
TRAIN = Task("train")


@pytest.fixture(autouse=True)
def round_limits(monkeypatch):
    sizes = {"TRAIN_TOKENS": 1000, "MERGE_SEGMENTS": 4, "DEAD_SHARE": 0.25, "SIDE_CENTROIDS": 40}
    for name, size in sizes.items():
        monkeypatch.setattr(limits, name, size)


def segment(first_row, end_row, generation=NEW, side_centroids=0):
    documents = end_row - first_row
    return SegmentInfo(
        part=2 + first_row,
        generation=generation.part,
        first_row=first_row,
        end_row=end_row,
        documents=documents,
        tokens=TOKENS * documents,
        side_centroids=side_centroids,
    )


def segments_of(*sizes):
    bounds = np.cumsum([0, *sizes]).tolist()
    return list(map(segment, bounds, bounds[1:]))


def due(segments, generations=(NEW,), dead=(), backlog=0, tail=0, changed=0, copies_dropped=False):
    """After the segments come `backlog` rows that are left to maintenance, then a `tail`."""
    seal_from = max((s.end_row for s in segments), default=0) + backlog
    live = np.arange(seal_from + tail + 64) < seal_from + tail
    live[list(dead)] = False
    head = Head(
        "int8",
        tokens=TOKENS * int(live.sum()),
        churn=NEW.churn + changed,
        next_row=seal_from + tail,
        seal_from=seal_from,
        texts_from=seal_from + tail,
        copies_dropped=copies_dropped,
    )
    manifest = Manifest(tuple(generations), tuple(segments))
    return policy.due(head, manifest, np.packbits(live, bitorder="little"))


@pytest.mark.parametrize(("documents", "tasks"), [(0, []), (99, []), (100, [TRAIN])])
def test_the_first_training_waits_for_enough_tokens(documents, tasks):
    assert due([], generations=(), backlog=documents) == tasks


def test_drift_is_the_change_since_the_newest_training():
    head = Head("int8", churn=NEW.churn + 400)
    assert policy.drift(head, Manifest((OLD, NEW))) == 0.25
    assert policy.drift(head, Manifest()) == 0


def test_only_the_newest_generations_side_centroids_count():
    segments = (segment(0, 5, OLD, 100), segment(5, 10, NEW, 3), segment(10, 15, NEW, 4))
    assert policy.side_centroids(Manifest((OLD, NEW), segments)) == 7
    assert policy.side_centroids(Manifest()) == 0


@pytest.mark.parametrize(
    ("changed", "side_centroids", "tasks"),
    [(1599, 400, []), (1600, 0, [TRAIN]), (100, 401, [TRAIN]), (99, 10_000, [])],
)
def test_retraining_waits_for_as_much_change_as_was_trained_on_or_a_large_side_table(
    changed, side_centroids, tasks
):
    assert due([segment(0, 20, NEW, side_centroids)], changed=changed) == tasks


def test_without_the_stored_copy_nothing_is_trained_but_segments_merge():
    assert due(segments_of(5, 5, 5, 5), changed=10**6, copies_dropped=True) == [
        Task("merge", 0, 20)
    ]
    policy.check_trainable(Head("int8"))
    with pytest.raises(ProgrammingError, match="dropped"):
        policy.check_trainable(Head("int8", copies_dropped=True))


def test_a_backlog_is_indexed_and_the_tail_is_left_to_writers():
    assert due(segments_of(20), tail=30) == []
    assert due(segments_of(20), backlog=5, tail=30) == [Task("index", 20, 25)]


def test_a_gap_between_segments_is_indexed_only_if_it_has_a_live_row():
    segments = [segment(0, 10), segment(13, 20)]
    assert due(segments, dead=[10, 11]) == [Task("index", 10, 13)]
    assert due(segments, dead=[10, 11, 12]) == []


def test_the_first_run_of_old_segments_and_gaps_is_indexed_before_any_merge():
    old = [segment(4, 8, OLD), segment(10, 12, OLD), segment(12, 16), segment(16, 20, OLD)]
    assert due([*segments_of(1, 1, 1, 1), *old], (OLD, NEW)) == [Task("index", 4, 12)]


def test_a_reclustering_is_finished_before_the_next_but_a_later_backlog_waits():
    unfinished = [segment(0, 19), segment(19, 20, OLD)]
    assert due(unfinished, (OLD, NEW), changed=1600) == [Task("index", 19, 20), TRAIN]
    assert due(segments_of(20), backlog=5, changed=1600) == [TRAIN, Task("index", 20, 25)]


def test_training_comes_before_merging():
    assert due(segments_of(5, 5, 5, 5), changed=1600) == [TRAIN, Task("merge", 0, 20)]


@pytest.mark.parametrize(
    ("sizes", "tasks"),
    [
        ((5, 5, 5), []),
        ((5, 5, 5, 5, 5), [Task("merge", 0, 25)]),
        ((15, 5, 5, 5), [Task("merge", 0, 30)]),
        ((16, 5, 5, 5), []),
        ((100, 5, 5, 5, 5, 200), [Task("merge", 100, 120)]),
    ],
)
def test_enough_neighbours_merge_if_that_doubles_the_largest(sizes, tasks):
    assert due(segments_of(*sizes)) == tasks


@pytest.mark.parametrize(("limit", "unit"), [("SEGMENT_DOCUMENTS", 1), ("SEGMENT_TOKENS", TOKENS)])
def test_a_merge_stays_within_a_segments_limits_counting_live_rows(monkeypatch, limit, unit):
    monkeypatch.setattr(limits, limit, 20 * unit)
    assert due(segments_of(5, 5, 5, 5, 5)) == [Task("merge", 0, 20)]
    assert due(segments_of(6, 5, 5, 5)) == []
    assert due(segments_of(6, 5, 5, 5), dead=[0]) == [Task("merge", 0, 21)]


@pytest.mark.parametrize(
    ("deleted", "tasks"), [(5, []), (6, [Task("merge", 30, 50)]), (20, [Task("merge", 30, 50)])]
)
def test_a_segment_with_many_dead_rows_is_rewritten(deleted, tasks):
    assert due(segments_of(30, 20), dead=range(30, 30 + deleted)) == tasks


def test_steady_sealing_keeps_few_segments_and_copies_each_row_few_times():
    segments, copies = [], np.zeros(500, int)
    for row in range(len(copies)):
        segments.append(segment(row, row + 1))
        while tasks := due(segments):
            [(_, first, end, _)] = tasks
            copies[first:end] += 1
            others = [s for s in segments if not first <= s.first_row < end]
            segments = sorted([*others, segment(first, end)], key=lambda s: s.first_row)
        assert len(segments) <= limits.MERGE_SEGMENTS + math.log2(row + 1)
    assert 1 <= copies.max() <= math.log2(len(copies))


def test_a_posting_can_number_a_full_segment_with_the_dead_rows_of_the_slabs_that_it_keeps():
    assert limits.SEGMENT_DOCUMENTS / (1 - limits.DEAD_SHARE / 2) < 1 << DOCUMENT_BITS
