"""Build and search one collection with tachiomdb and with the paper's code, on one core.

The reference is `tachiom` from PyPI, which must be importable. It needs 128 dimensions.
"""

import itertools
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import tachiom
from measuring import (
    K,
    Result,
    Searcher,
    Workload,
    build_reference,
    compile_kernels,
    folder_argument,
    load_into,
    milliseconds,
    one_core,
    reference_searcher,
    searcher,
)

import tachiomdb

EFFORTS = (0.1, 0.125, 0.15, 0.175, 0.2, 0.225, 0.25, 0.3, 0.4, 0.5, 0.7, 1, 2, 4)
PROBES = (6, 10, 20, 40)
SCORED = (35, 50, 75, 100, 200, 350, 500, 1000)
SHARE_OF_BEST = 0.98
THEIR_DEFAULT, OUR_DEFAULT = "tachiom, default", "tachiomdb, effort 1"


def reference_searchers(index: Any) -> dict[str, Searcher]:
    return {THEIR_DEFAULT: reference_searcher(index)} | {
        f"tachiom, {probes} probes, {scored} scored": reference_searcher(index, probes, scored)
        for probes, scored in itertools.product(PROBES, SCORED)
    }


def show(results: dict[str, Result]) -> None:
    for name, (took, recall) in results.items():
        click.echo(f"  {name:<36}{took:8.3f} ms   recall@{K} {recall:.4f}")


def show_ratio(title: str, results: dict[str, Result], theirs: str, ours: str) -> None:
    ratio = results[theirs].milliseconds / results[ours].milliseconds
    click.echo(f"{title}: {ratio:.1f} times as fast")
    show({name: results[name] for name in (theirs, ours)})


def fastest(results: dict[str, Result], recall: float) -> str:
    reaching = (name for name, result in results.items() if result.recall >= recall)
    return min(reaching, key=lambda name: results[name].milliseconds)


def compare(
    workload: Workload, theirs: dict[str, Searcher], ours: dict[str, Searcher], kept: Path
) -> None:
    """Choose each one's setting on the even queries, and time them in turns on the odd."""
    even, odd = workload.half(0), workload.half(1)
    if not kept.exists():
        kept.write_text(json.dumps({"tachiom": even.measure(theirs, rounds=1)}))
    their_sweep = {name: Result(*r) for name, r in json.loads(kept.read_text())["tachiom"].items()}
    our_sweep = even.measure(ours, rounds=3)
    kept.write_text(json.dumps({"tachiom": their_sweep, "tachiomdb": our_sweep}))
    click.echo("Even queries:")
    show(their_sweep | our_sweep)
    best = max(their_sweep, key=lambda name: their_sweep[name].recall)
    rival = fastest(their_sweep, SHARE_OF_BEST * their_sweep[best].recall)
    final = odd.measure({name: theirs[name] for name in (rival, THEIR_DEFAULT)} | ours, rounds=7)
    enough = {name: our_sweep[name] for name in ours if final[name].recall >= final[rival].recall}
    matching = fastest(enough, their_sweep[rival].recall)
    click.echo("Odd queries:")
    show(odd.measure({best: theirs[best]}, rounds=1) | final)
    show_ratio(f"At {SHARE_OF_BEST:.0%} of the reference's best recall", final, rival, matching)
    show_ratio("By default", final, THEIR_DEFAULT, OUR_DEFAULT)


def build_both(workload: Workload, folder: Path, quick: bool) -> None:
    compile_kernels(folder, workload.documents)
    if not (path := folder / "benchmark.tdb").exists():
        cost = load_into(path, workload.documents)
        click.echo(f"tachiomdb: load {cost}, {path.stat().st_size / workload.tokens:.1f} B a token")
    if not (path := folder / "benchmark.tachiom").exists():
        began, index = time.perf_counter(), build_reference(workload.documents, quick)
        click.echo(f"tachiom: build {time.perf_counter() - began:.1f} s")
        index.save(str(path))


@click.command(help=__doc__)
@folder_argument
@click.option("--full-build", is_flag=True, help="The reference's slow default build.")
@click.option("--defaults-only", is_flag=True, help="Do not sweep the settings.")
@click.option("--keep", type=Path, help="A folder for the indexes and sweep.json, used again.")
def main(folder: Path, full_build: bool, defaults_only: bool, keep: Path | None) -> None:
    workload = Workload(folder)
    click.echo(f"{len(workload.documents)} documents, {workload.tokens} tokens")
    with tempfile.TemporaryDirectory() as scratch, one_core():
        (keep := keep or Path(scratch)).mkdir(exist_ok=True)
        build_both(workload, keep, quick=not full_build)
        theirs = reference_searchers(tachiom.Tachiom.load(str(keep / "benchmark.tachiom")))
        with tachiomdb.connect(keep / "benchmark.tdb", readonly=True) as con:
            deep = workload.measure({100: searcher(con, k=100)}, rounds=1, k=100)[100]
            click.echo(f"k=100, on every query: recall@100 {deep.recall:.4f}")
            ours = {f"tachiomdb, effort {effort}": searcher(con, effort) for effort in EFFORTS}
            if defaults_only:
                both = {THEIR_DEFAULT: theirs[THEIR_DEFAULT], OUR_DEFAULT: ours[OUR_DEFAULT]}
                show_ratio("By default", workload.half(1).measure(both, rounds=3), *both)
            else:
                compare(workload, theirs, ours, keep / "sweep.json")
            recall = workload.measure({OUR_DEFAULT: ours[OUR_DEFAULT]}, 1)[OUR_DEFAULT].recall
            spread = milliseconds(workload.times(ours[OUR_DEFAULT]))
            click.echo(f"By default, on every query: recall@{K} {recall:.4f}, {spread}")


if __name__ == "__main__":
    main()
