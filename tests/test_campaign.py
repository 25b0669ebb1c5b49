"""A seeded, quick slice of tools/campaign/crash_campaign.py. Its trials raise on any violation."""

import crashes
import numpy as np
import pytest
from platforms import needs_fork
from scenarios import SCENARIOS, Stage, small_sizes


@pytest.fixture(params=SCENARIOS)
def stage(request, tmp_path):
    with small_sizes():
        yield Stage(SCENARIOS[request.param], tmp_path / "trial")


@needs_fork
def test_a_kill_loses_no_commit(stage):
    assert crashes.kill(stage, 5, np.random.default_rng(0)) == 5


@pytest.mark.parametrize("lasting", [False, True])
def test_a_failed_write_loses_no_commit(stage, lasting):
    assert crashes.fail_each_write(stage, lasting, step=23 + 6 * lasting) >= 1


@needs_fork
def test_running_out_of_room_loses_no_commit(stage):
    assert crashes.run_out_of_room(stage, 150_000, fill_disk=False) >= 1
