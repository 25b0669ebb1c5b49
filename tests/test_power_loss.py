"""A seeded, quick slice of tools/campaign/power_loss.py, and proof that it can find a fault."""

import itertools

import numpy as np
import pytest
from disk import FATES, SECTOR, Disk, Naming, Resize, Sync, Write
from power_loss import Recording, Violation, lose_power
from scenarios import small_sizes
from tracing import NotUnderstood, can_trace, trace
from workload import WORKLOADS

needs_strace = pytest.mark.skipif(not can_trace(), reason="needs strace, and permission to trace")


@pytest.fixture(scope="module")
def recording_of(tmp_path_factory):
    recordings = {}

    def recording_of(name):
        if name not in recordings:
            recordings[name] = Recording(name, tmp_path_factory.mktemp("power") / "trial")
        return recordings[name]

    with small_sizes():
        yield recording_of


@needs_strace
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_power_failure_loses_no_commit(recording_of, name):
    assert lose_power(recording_of(name), 8, np.random.default_rng(0)).total() == 8


@needs_strace
@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("sealing", "file"),
        ("sealing", "write"),
        *itertools.product(["creating", "backup", "compaction"], ["file", "folder"]),
    ],
)
def test_a_missing_sync_would_be_found(recording_of, name, left_out):
    recording = recording_of(name)
    images = recording.images(np.random.default_rng(0), ignored=frozenset([left_out]))
    with pytest.raises(Violation):
        for image in itertools.islice(images, 100):
            recording.verify(image)


def outcomes(*steps, fates=FATES):
    """The states in which a folder that held b"old" as "a" is found after these steps."""
    disk, rng = Disk({"a": b"old"}), np.random.default_rng(0)
    for step in steps:
        disk.apply(step)
    found = (disk.after_power_loss(fate, rng) for fate in fates for _ in range(200))
    return {tuple(sorted(files.items())) for files in found}


def contents(*steps, **options):
    return {data for [(_, data)] in outcomes(*steps, **options)}


def test_data_and_length_are_at_risk_until_their_file_is_synced():
    assert contents(Write(0, 2, b"XY")) == {b"old", b"olX", b"old\0", b"olXY"}
    assert contents(Resize(0, 4), Sync("folder"), Sync("file", 1)) == {b"old", b"old\0"}
    assert contents(Write(0, 2, b"XY"), Resize(0, 5), Sync("file", 0)) == {b"olXY\0"}


def test_a_synchronous_write_saves_only_itself():
    assert contents(Write(0, 0, b"X"), Write(0, 3, b"Y"), Sync("write", 0)) == {b"oldY", b"XldY"}


def test_a_write_tears_between_sectors_only():
    steps = Resize(0, 2 * SECTOR), Sync("file", 0), Write(0, SECTOR - 2, b"WXYZ")
    found = {data[SECTOR - 2 : SECTOR + 2] for data in contents(*steps, fates=["torn"])}
    assert found == {b"\0\0\0\0", b"WX\0\0", b"\0\0YZ", b"WXYZ"}


def test_a_rename_is_at_risk_until_the_folder_is_synced_and_saves_no_data():
    drafted = Naming({"b": 1}), Sync("folder"), Write(1, 0, b"new")
    renamed = Naming({"b": None, "a": 1})
    assert outcomes(*drafted, Sync("file", 1), renamed) == {
        (("a", b"old"), ("b", b"new")),
        (("a", b"new"),),
    }
    assert contents(*drafted, renamed, Sync("folder")) == {b"", b"\0\0\0", b"new"}


def trace_on_a_file(folder, code):
    (folder / "a").write_bytes(b"old")
    opening = f"import mmap, os; a = {str(folder / 'a')!r}; fd = os.open(a, os.O_RDWR)\n"
    return trace(["-c", opening + code], folder, ["a"], is_lock_file=lambda name: False)


@needs_strace
def test_the_trace_follows_a_file_through_its_names(tmp_path):
    code = """
os.rename(a, a + "2")
os.close(os.open(a, os.O_CREAT))
os.lseek(fd, 1, 0), os.writev(fd, [b'", ', b"Y"]), os.write(fd, b"Z")
os.pwrite(os.open(a, os.O_WRONLY | os.O_DSYNC), b"new", 7)
os.truncate(a, 8), os.ftruncate(fd, 2), os.fdatasync(fd), os.unlink(a)
os.fsync(os.open(os.path.dirname(a), os.O_RDONLY))
"""
    assert trace_on_a_file(tmp_path, code) == [
        Naming({"a": None, "a2": 0}),
        Naming({"a": 1}),
        Write(0, 1, b'", Y'),
        Write(0, 5, b"Z"),
        Write(1, 7, b"new"),
        Sync("write", 1),
        Resize(1, 8),
        Resize(0, 2),
        Sync("file", 0),
        Naming({"a": None}),
        Sync("folder"),
    ]


@needs_strace
@pytest.mark.parametrize(
    "code", ["mmap.mmap(fd, 3)", "os.dup(fd)", "os.link(a, a + '2')", "open(a, 'a')"]
)
def test_a_call_that_the_model_lacks_is_refused(tmp_path, code):
    with pytest.raises(NotUnderstood):
        trace_on_a_file(tmp_path, code)
