"""Offline compaction: checks its input and hands it to the engine."""

import os
from typing import Literal

from tachiomdb.engine.offline import compacting
from tachiomdb.index.workers import Workers, available_cores
from tachiomdb.types import Compaction, Progress
from tachiomdb.validation.requests import check_language
from tachiomdb.validation.scalars import (
    check_choice,
    check_collection,
    check_flag,
    check_path,
    check_progress,
)


def compact(
    path: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    recluster: bool = False,
    vectors: Literal["compact", "none"] | None = None,
    language: str | None = None,
    dry_run: bool = False,
    collection: str | None = None,
    progress: Progress | None = None,
) -> Compaction:
    """Rewrite a database without its dead rows and free pages, in place or to a new `output`.

    In place, nothing else may have it open. It retrains if that is due, or with `recluster`.
    `vectors="compact"` converts the stored copy, and `"none"` drops it for good: scores become
    estimates. `language` changes how keywords are stemmed. Every collection is rewritten;
    `collection` limits those three changes to one.
    """
    if vectors is not None:
        check_choice("vectors", vectors, ("compact", "none"))
    options = compacting.Options(
        check_flag("recluster", recluster),
        vectors,
        check_language(language),
        check_flag("dry_run", dry_run),
        check_collection(collection),
    )
    target = None if output is None else check_path(output)
    workers = Workers(available_cores(), check_progress(progress))
    return compacting.compact(check_path(path), target, options, workers)
