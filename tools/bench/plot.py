"""Plot recall against time from the sweep.json of benchmark runs, each in a folder named for it."""

import json
from pathlib import Path

import click
import matplotlib.pyplot as plt
from matplotlib.ticker import ScalarFormatter


def frontier(results: list[list[float]]) -> list[list[float]]:
    """The settings that no faster one matches in recall."""
    ordered = sorted(results)
    return [r for i, r in enumerate(ordered) if all(r[1] > faster[1] for faster in ordered[:i])]


@click.command(help=__doc__)
@click.argument("picture", type=Path)
@click.argument("folders", nargs=-1, required=True, type=Path)
def main(picture: Path, folders: tuple[Path, ...]) -> None:
    size = (4.5 * len(folders), 3.2)
    figure, (row,) = plt.subplots(1, len(folders), figsize=size, squeeze=False, layout="tight")
    for axes, folder in zip(row, folders, strict=True):
        for name, sweep in json.loads((folder / "sweep.json").read_text()).items():
            axes.plot(*zip(*frontier(list(sweep.values())), strict=True), marker=".", label=name)
        axes.set(title=folder.name, xscale="log", xlabel="ms a query, one core", ylabel="recall@10")
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
