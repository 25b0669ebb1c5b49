"""A seeded, quick slice of tools/campaign/crash_campaign.py. Its trials raise on any violation."""

import crashes
import damage
import numpy as np
import pytest
from scenarios import SCENARIOS, Stage, small_sizes


@pytest.fixture(params=SCENARIOS)
def stage(request, tmp_path):
    with small_sizes():
        yield Stage(SCENARIOS[request.param], tmp_path / "trial")


def test_a_kill_loses_no_commit(stage):
    assert crashes.kill(stage, 5, np.random.default_rng(0)) == 5


@pytest.mark.parametrize("lasting", [False, True])
def test_a_failed_write_loses_no_commit(stage, lasting):
    assert crashes.fail_each_write(stage, lasting, step=23 + 6 * lasting) >= 1


def test_running_out_of_room_loses_no_commit(stage):
    assert crashes.run_out_of_room(stage, 150_000, fill_disk=False) >= 1


@pytest.mark.damages
@pytest.mark.parametrize("harm", damage.HARMS)
def test_damage_is_an_error_or_harmless(tmp_path, harm):
    with small_sizes():
        victim = damage.Victim(tmp_path / "victim")
        outcomes = victim.suffer(damage.HARMS[harm], 20, np.random.default_rng(0))
    assert outcomes["DatabaseError"] >= 5
    assert outcomes.keys() <= {"DatabaseError", "right answers"}
