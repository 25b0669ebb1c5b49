"""A slice of tools/campaign/interrupts.py. Its trials raise on any violation."""

import interrupts
import pytest
from scenarios import small_sizes


@pytest.fixture(scope="module")
def other_process():
    with interrupts.other_process() as pool:
        yield pool


@pytest.mark.parametrize("call", interrupts.CALLS)
def test_an_interrupt_anywhere_loses_no_commit_and_keeps_no_lock(tmp_path, call, other_process):
    with small_sizes():
        assert interrupts.sweep(tmp_path / "trial", call, other_process, every=5) >= 15
