"""Ask a manual that `add` has read for its own identifiers. Does the top hit contain them?"""

import random
import re
from pathlib import Path

import click

import tachiomdb
from tachiomdb.types import MODES

_KINDS = {
    "constants": r"[A-Z][A-Z0-9]+(?:_[A-Z0-9]+)+|[A-Z]{2,}\d{3,}",
    "snake case": r"[a-z]+(?:_[a-z0-9]+)+",
    "camel case": r"[a-z]+(?:[A-Z][a-z]+)+|(?:[A-Z][a-z]+){2,}",
    "dotted names": r"[a-z]{2,}(?:\.[a-zA-Z_]{2,})+",
    "versions": r"v?\d+\.\d+\.\d+",
    "options": r"--[a-z]+(?:-[a-z]+)+",
    "paths": r"[a-z]+(?:/[a-z_]+)+\.[a-z]+",
}


def whole(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{pattern})(?![\w-])")


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=100, help="Identifiers of all kinds together.")
@click.option("--seed", default=0)
def main(file: Path, count: int, seed: int) -> None:
    with tachiomdb.connect(file, readonly=True) as con:
        manual = "\n".join(document.text for document in con.scan())
        found = sorted({name for kind in _KINDS.values() for name in whole(kind).findall(manual)})
        asked = random.Random(seed).sample(found, count)
        for mode in MODES:
            tops = zip(asked, con.search_many(asked, 1, mode=mode), strict=True)
            missed = [
                name for name, (top,) in tops if not whole(re.escape(name)).search(top.text or "")
            ]
            click.echo(f"{mode:9}{count - len(missed)} of {count}; missed {' '.join(missed[:12])}")


if __name__ == "__main__":
    main()
