"""Kill, starve, cut the power to and damage databases, and verify each. A violation raises."""

import shutil
import tempfile
from pathlib import Path

import click
import crashes
import damage
import numpy as np
import power_loss
from scenarios import SCENARIOS, Stage, small_sizes

_LARGEST_DISK = 64 << 20


def _crash(folder: Path, kills: int, small_disk: Path | None, rng: np.random.Generator) -> None:
    for name, scenario in SCENARIOS.items():
        stage = Stage(scenario, folder)
        killed = crashes.kill(stage, -(-kills // len(SCENARIOS)), rng)
        once, lasting = (crashes.fail_each_write(stage, lasting) for lasting in (False, True))
        line = f"{name:<15}{killed} kills, {once} single and {lasting} lasting write failures"
        if small_disk:
            with tempfile.TemporaryDirectory(dir=small_disk) as cramped:
                stage = Stage(scenario, Path(cramped, "trial"))
                line += f", {crashes.run_out_of_room(stage, 16384, fill_disk=True)} full disks"
        click.echo(line)


@click.command(help=__doc__)
@click.option("--kills", default=1000, show_default=True)
@click.option("--images", default=500, show_default=True, help="Of power loss. Needs strace.")
@click.option("--damaged", default=1000, show_default=True, help="Copies to damage.")
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--small-disk",
    type=click.Path(exists=True, path_type=Path),
    help="A file system to fill up, as from: mount -t tmpfs -o size=16m tmpfs FOLDER",
)
def main(kills: int, images: int, damaged: int, seed: int, small_disk: Path | None) -> None:
    if small_disk and shutil.disk_usage(small_disk).total > _LARGEST_DISK:
        raise click.BadParameter(f"{small_disk} is on a file system of over 64 MiB")
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as scratch, small_sizes():
        if kills:
            _crash(Path(scratch, "trial"), kills, small_disk, rng)
        if images:
            power_loss.run(Path(scratch, "trial"), images, rng)
        victim = damage.Victim(Path(scratch, "victim"))
        for name, harm in (damage.HARMS | damage.AIMED).items():
            outcomes = victim.suffer(harm, -(-damaged // len(damage.HARMS)), rng)
            click.echo(f"{name:<23}" + ", ".join(f"{n} {what}" for what, n in outcomes.items()))


if __name__ == "__main__":
    main()
