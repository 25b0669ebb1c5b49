"""Checking what a search, scan, deletion or re-clustering asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tachiomdb.engine.search.cascade import Method
from tachiomdb.engine.search.pipeline import Request
from tachiomdb.engine.search.selection import Scope
from tachiomdb.errors import DataError
from tachiomdb.index.coding import MAX_CENTROIDS
from tachiomdb.types import MODES, ArrayLike, Id, Mode, SearchSettings
from tachiomdb.validation.filters import check_field, check_where
from tachiomdb.validation.scalars import (
    check_choice,
    check_count,
    check_flag,
    check_id,
    check_number,
)
from tachiomdb.validation.vectors import check_vectors
from tachiomdb.words.analyser import LANGUAGES

_AUTOMATIC = SearchSettings()
_EVERYTHING = Scope()
_MOST_TRAINED = MAX_CENTROIDS // 2  # the other numbers are left for the side table


def _is_collection(value: Any) -> bool:
    return not isinstance(value, str | bytes | bytearray | memoryview) and np.iterable(value)


def check_ids(values: Any) -> list[Id]:
    """A lone id counts as a list of one."""
    values = values.tolist() if hasattr(values, "detach") else values
    if isinstance(values, Mapping):
        raise DataError("expected ids, not a mapping: a filter goes in where=")
    return list(map(check_id, values)) if _is_collection(values) else [check_id(values)]


def check_scope(ids: Any, where: Any) -> Scope:
    if ids is None and where is None:
        return _EVERYTHING
    return Scope(None if ids is None else check_ids(ids), check_where(where))


def check_deletion(ids: Any, where: Any) -> Scope:
    scope = check_scope(ids, where)
    if scope.where is None and (ids is None or where is not None):
        raise DataError("delete needs the ids of the documents, or a where that is not empty")
    return scope


def check_scopes(ids: Any, where: Any, queries: int) -> tuple[Scope, list[Scope]]:
    """The scope that all queries share, and each one's own."""

    def split(name: str, given: Any, one_each: bool) -> tuple[Any, list[Any]]:
        if one_each and len(given) != queries:
            raise DataError(f"{name} has {len(given)} entries for {queries} queries")
        return (None, given) if one_each else (given, [None] * queries)

    ids = ids.tolist() if hasattr(ids, "detach") else ids
    ids = list(ids) if _is_collection(ids) and not isinstance(ids, Mapping) else ids
    listed = ids if isinstance(ids, list) else []
    only_nones = bool(listed) and all(own is None for own in listed)
    ids, own_ids = split("ids", ids, only_nones or any(map(_is_collection, listed)))
    where, own_filters = split("where", where, isinstance(where, list | tuple))
    return check_scope(ids, where), list(map(check_scope, own_ids, own_filters))


def check_query(values: ArrayLike, owner: str = "the query") -> np.ndarray:
    """Contiguous float32 [tokens, dim], without padding."""
    if values is None:
        raise DataError(f"{owner} has no vectors")
    return check_vectors(values, owner)[0]


def each_query(queries: Any) -> list[Any]:
    if not _is_collection(queries):
        raise DataError(f"expected an iterable of queries, not a {type(queries).__name__}")
    return list(queries)


def each_keywords(keywords: Any, queries: int) -> list[Any]:
    """One text, or None, stands for all the queries."""
    given = list(keywords) if _is_collection(keywords) else [keywords] * queries
    if len(given) != queries:
        raise DataError(f"keywords has {len(given)} entries for {queries} queries")
    return given


def _check_settings(settings: SearchSettings) -> SearchSettings:
    if not isinstance(settings, SearchSettings):
        raise DataError(f"settings must be a SearchSettings, not {type(settings).__name__}")
    counts: dict[str, Any] = {
        name: check_count(name, value)
        for name, value in vars(settings).items()
        if name != "alpha" and value is not None
    }
    alpha = None if settings.alpha is None else check_number("alpha", settings.alpha, 0, 1)
    return SearchSettings(**counts, alpha=alpha)


def check_request(
    k: int,
    group_by: str | None = None,
    effort: float = 1.0,
    exact: bool = False,
    settings: SearchSettings | None = None,
    mode: Mode = "semantic",
    keyword_weight: float | None = None,
    offset: int = 0,
) -> Request:
    check_choice("mode", mode, MODES)
    if keyword_weight is not None:
        keyword_weight = check_number("keyword_weight", keyword_weight, 0, 1)
        if mode != "hybrid":
            raise DataError('keyword_weight needs mode="hybrid"')
    method = Method(
        check_number("effort", effort, 0.001, 1000),
        check_flag("exact", exact),
        _AUTOMATIC if settings is None else _check_settings(settings),
    )
    field = None if group_by is None else check_field(group_by, "group_by")
    offset = check_count("offset", offset, least=0)
    return Request(check_count("k", k), field, method, mode, keyword_weight, offset)


def check_language(language: str | None) -> str | None:
    if language is not None:
        check_choice("language", language, LANGUAGES)
    return language


def check_centroids(centroids: int | None) -> int | None:
    if centroids is not None and (centroids := check_count("centroids", centroids)) > _MOST_TRAINED:
        raise DataError(f"centroids must be at most {_MOST_TRAINED:,}")
    return centroids
