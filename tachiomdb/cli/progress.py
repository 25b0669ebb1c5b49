"""Progress bars, shown only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from tachiomdb.cli.common import printable
from tachiomdb.types import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    from tqdm import tqdm  # slow to import, and most verbs need no bar

    with tqdm(disable=None, leave=False, unit="") as bar:
        shown = ""

        def show(stage: str, done: int, total: int | None) -> None:
            nonlocal shown
            if stage != shown or done < bar.n:
                shown = stage
                bar.set_description(printable(stage), refresh=False)
                bar.reset(total)
            bar.total = total
            bar.update(done - bar.n)

        yield show
