"""Patterns as `.gitignore` has them: in those files, and in `include` and `exclude`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tachiomdb.errors import DataError, needs_extra
from tachiomdb.validation.scalars import show


class Pattern(NamedTuple):
    regex: re.Pattern[str]
    is_positive: bool  # False if it starts with !


class Rule(NamedTuple):
    """A pattern for the paths below one folder."""

    pattern: Pattern
    folder_length: int  # with the separator at its end


def _compile(line: str) -> Pattern | None:
    """None for a comment, a blank line or a faulty one."""
    with needs_extra("files", "choosing a folder's files"):
        from pathspec import GitIgnoreSpec

    # Stars alone at the end are spelled out, so that the regex consumes the name that it matches.
    line = re.sub(
        r"(^!?|/)(\*\*?)(/? *)$", lambda m: m[1] + "**/" * (m[2] == "**") + "?*" + m[3], line
    )
    try:
        compiled = GitIgnoreSpec.from_lines([line]).patterns
    except (ValueError, re.error):
        return None
    return next((Pattern(p.regex, bool(p.include)) for p in compiled if p.regex), None)


def check_patterns(name: str, given: Any) -> list[Pattern]:
    if given is None:
        return []
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    checked = []
    for line in given if is_many else [given]:
        is_within = isinstance(line, str) and not line.lstrip("!").startswith("../")
        if not is_within or not (pattern := _compile(re.sub(r"^(!?)\./", r"\1/", line))):
            raise DataError(
                f"{name} takes patterns within the folder, such as '*.md', not {show(line)}"
            )
        checked.append(pattern)
    return checked


def rules_in(folder: Path, patterns: Iterable[Pattern]) -> list[Rule]:
    return [Rule(pattern, len(os.path.join(folder, ""))) for pattern in patterns]


def verdict(rules: list[Rule], path: str, is_folder: bool) -> bool | None:
    """Whether the last rule to match the path itself is positive, or None if none matches."""
    path = path.replace(os.sep, "/") + "/" * is_folder
    for (regex, is_positive), folder_length in reversed(rules):
        match = regex.match(below := path[folder_length:])
        if match and match.end() == len(below):  # a shorter match is of a folder above it
            return is_positive
    return None


def ignores_in(folder: Path) -> list[Rule]:
    """What Git ignores by the folder's own files. Like Git, it passes over a faulty line."""
    files = filter(os.path.isfile, (folder / ".git" / "info" / "exclude", folder / ".gitignore"))
    lines = (line for file in files for line in file.read_text("utf-8-sig", "replace").split("\n"))
    return rules_in(folder, filter(None, map(_compile, lines)))


def ignores_above(root: Path) -> list[Rule]:
    """Those of the repository's folders above a folder. None apply if they ignore the folder."""
    chain = [root, *root.parents]
    top = next((at for at, folder in enumerate(chain) if os.path.exists(folder / ".git")), 0)
    rules: list[Rule] = []
    for at in range(top, 0, -1):
        rules += ignores_in(chain[at])
        if verdict(rules, str(chain[at - 1]), is_folder=True):
            return []
    return rules
