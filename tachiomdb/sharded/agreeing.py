"""Opening a collection: all shards must have it, with one stored type, language and model."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tachiomdb.encoding.identity import check_same, has_output
from tachiomdb.errors import DatabaseError, OperationalError, ProgrammingError, ShardError
from tachiomdb.sharded.calls import Caller
from tachiomdb.types import ModelInfo
from tachiomdb.words.analyser import DEFAULT_LANGUAGE


class Settings(NamedTuple):
    """What a shard has recorded of a collection, with None for what it has not."""

    vectors: Any = None  # a stored type, or "none"
    language: str | None = None
    dimension: int | None = None
    model: ModelInfo | None = None


def _only(name: str, recorded: Iterable[Any], wanted: Any) -> Any:
    """The one value that the shards record, or else `wanted`. Any conflict raises."""
    if len(found := set(recorded) - {None}) > 1:
        raise DatabaseError(f"the shards differ in their {name}: {sorted(found)}")
    if found and wanted not in (None, *found):
        raise ProgrammingError(f"the {name} of the shards is {found.pop()}, not {wanted}")
    return found.pop() if found else wanted


def _adds_to(recorded: ModelInfo | None, model: ModelInfo | None) -> bool:
    """Whether `model` says more than a shard has recorded."""
    if model is None or recorded is None:
        return model is not None
    return model.loadable > recorded.loadable or has_output(model) > has_output(recorded)


def agree(caller: Caller, model: ModelInfo | None) -> Settings:
    """Check every shard before changing any, and finish what an earlier attempt left half done."""
    options = caller.options
    each: dict[int, Settings] = caller.read_some("settings", caller.to_all(), starting=True)
    models = [own.model for own in each.values() if own.model] + ([model] if model else [])
    for other in models[1:]:
        check_same(models[0], other)
    types = [own.vectors for own in each.values() if own.vectors]
    if options.vectors:  # otherwise they may differ, as while they are compacted one by one
        _only("stored type", types, options.vectors)
    agreed = Settings(
        options.vectors or next((name for name in types if name != "none"), None),
        _only("language", (own.language for own in each.values()), options.language),
        _only("dimension", (own.dimension for own in each.values()), model and model.dimension),
        model or next(iter(models), None),
    )
    if options.readonly:
        if options.collection and not all(own.vectors for own in each.values()):
            raise OperationalError(f"there is no collection {options.collection!r}")
        languages = {own.language or DEFAULT_LANGUAGE for own in each.values()}
        _only("language", languages, agreed.language)
    elif behind := [
        shard
        for shard, own in each.items()
        if not own.vectors or own.language != agreed.language or _adds_to(own.model, agreed.model)
    ]:
        if away := set(caller.shards) - each.keys():
            raise ShardError(dict.fromkeys(away, "it is away, and the settings must change on all"))
        kept = agreed._replace(vectors=None)
        caller.write("record", {s: (kept if each[s].vectors else agreed,) for s in behind})
    recorded = (own.dimension for own in each.values())
    return agreed._replace(dimension=next(filter(None, recorded), None))


def check_alike(each: list[Settings]) -> None:
    _only("language", (own.language or DEFAULT_LANGUAGE for own in each), None)
    _only("dimension", (own.dimension for own in each), None)
