"""Run the tests under Wine and qemu, and search a file from each system on the others."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from emulation import ROOT, Arm, Windows

_PYTEST = ("-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider")
# qemu is too slow for more than what depends on the processor, and it cannot start other programs.
_ON_ARM = tuple(f"tests/test_{name}.py" for name in ("kernels", "copy_kernels", "format", "search"))
# Each of these would take many minutes there.
_TOO_LARGE = "not (1024 or largest or unclustered or query_lengths or one_query_token or useful)"
_SDOT = "tests/test_targets.py::test_the_compiled_code_has_sdot"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def windows(arguments: tuple[str, ...]) -> None:
    """All the tests, or pytest's ARGUMENTS."""
    (system := Windows()).install()
    system.python(*_PYTEST, *arguments)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1)
def arm(arguments: tuple[str, ...]) -> None:
    """The kernel, format and search tests, or pytest's ARGUMENTS."""
    (system := Arm()).install()
    system.python(*_PYTEST, *(arguments or (*_ON_ARM, _SDOT, "-k", _TOO_LARGE)))


def _write_input(folder: Path) -> None:
    rng = np.random.default_rng(0)
    words, token_ids = rng.standard_normal((2000, 64)), rng.integers(0, 2000, (2000, 30))
    vectors = words[token_ids] + 0.4 * rng.standard_normal((*token_ids.shape, 64))
    np.savez(folder / "input.npz", vectors=vectors, token_ids=token_ids, queries=vectors[::70, :12])


@main.command()
def files() -> None:
    """Make a database on each of the three systems, and search each one on all of them."""

    def here(*arguments: str | Path) -> None:
        subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True)

    pythons: dict[str, Callable[..., None]] = {"linux": here}
    for name, system in (("windows", Windows()), ("arm", Arm())):
        system.install()
        pythons[name] = system.python
    with tempfile.TemporaryDirectory() as folder:
        _write_input(Path(folder))
        for step in ("make", "search"):
            for name, python in pythons.items():
                python("tools/platforms/exchange.py", step, folder, name)


if __name__ == "__main__":
    main()
