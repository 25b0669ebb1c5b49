"""The program that power_loss.py traces: one scenario, which prints what has been acknowledged."""

import os
import sys
from pathlib import Path

from scenarios import SCENARIOS, Job, Scenario, small_sizes

from tachiomdb import Connection


def _back_up_twice(job: Job) -> None:
    def twice(con: Connection) -> None:
        job.back_up(con)
        job.back_up(con)

    job.write(1, twice)


WORKLOADS = SCENARIOS | {"backup over one": Scenario(20, 4, _back_up_twice)}


class _PrintingJob(Job):
    def acknowledge(self, commits: int, backed_up: int) -> None:
        super().acknowledge(commits, backed_up)
        os.write(1, b"%d %d\n" % (commits, backed_up))


def main(name: str, folder: str) -> None:
    scenario = WORKLOADS[name]
    with small_sizes():
        scenario.run(_PrintingJob(Path(folder), scenario.commits))


if __name__ == "__main__":
    main(*sys.argv[1:])
