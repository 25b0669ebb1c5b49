"""From what a caller asks to what each mode needs of it: vectors, keywords, or both."""

from collections.abc import Sequence
from typing import Any

from tachiomdb.encoding import Encoding
from tachiomdb.engine.search.pipeline import Batch, Query
from tachiomdb.errors import DataError
from tachiomdb.types import ArrayLike, Mode
from tachiomdb.validation import requests
from tachiomdb.validation.scalars import check_count, check_keywords


def _keywords_of(query: ArrayLike, keywords: str | None, mode: Mode, owner: str) -> str | None:
    if mode == "semantic":
        if keywords is not None:
            raise DataError('keywords need mode="hybrid" or "keyword"')
        return None
    if keywords is None and not isinstance(query, str):
        raise DataError(f"{mode} search needs text, and {owner} is none: pass it as keywords=")
    return check_keywords(query if keywords is None else keywords, "the keywords")


def _prepare(
    encoding: Encoding,
    queries: Sequence[ArrayLike],
    keywords: Sequence[str | None],
    owners: Sequence[str],
    mode: Mode,
) -> list[Query]:
    """`owners` names each query in errors. Only the modes that need the model load it."""
    given = zip(queries, keywords, owners, strict=True)
    texts = [_keywords_of(query, own, mode, owner) for query, own, owner in given]
    if mode == "keyword":
        return [Query(None, text) for text in texts]
    asked, unread = dict(enumerate(queries)), [0.0] * len(queries)
    for number, query in enumerate(queries if mode == "hybrid" else ()):
        if isinstance(query, str):
            asked[number] = check_keywords(query, owners[number])
            unread[number] = encoding.unread_share(asked[number])
    asked = {number: query for number, query in asked.items() if unread[number] < 1}
    made = encoding.queries(list(asked.values()), [owners[number] for number in asked])
    vectors = dict(zip(asked, made, strict=True))
    return [Query(vectors.get(number), text, unread[number]) for number, text in enumerate(texts)]


def prepare_query(encoding: Encoding, query: ArrayLike, keywords: str | None, mode: Mode) -> Query:
    text = _keywords_of(query, keywords, mode, "the query")
    if mode == "hybrid" and isinstance(query, str):
        return _prepare(encoding, [query], [keywords], ["the query"], mode)[0]
    return Query(None if mode == "keyword" else encoding.query(query), text)


def prepare_batch(
    encoding: Encoding, queries: Any, keywords: Any, ids: Any, where: Any, mode: Mode, threads: Any
) -> Batch:
    """From the arguments of `search_many`."""
    threads = None if threads is None else check_count("threads", threads)
    given = requests.each_query(queries)
    shared, own = requests.check_scopes(ids, where, len(given))
    texts = requests.each_keywords(keywords, len(given))
    owners = [f"query {number}" for number in range(len(given))]
    return Batch(_prepare(encoding, given, texts, owners, mode), shared, own, threads)
