"""A folder of `.npy` files, in the layout that the Tachiom authors publish collections in."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tachiomdb import DataError, Document, tagged
from tachiomdb.ingest.json_lines import read_objects
from tachiomdb.types import Id

RECORDS = "documents.jsonl"
NO_TOKEN = -1  # fills token_ids.npy for a document that has no token ids


def _read(path: Path) -> np.ndarray:
    if not path.parent.is_dir():
        raise DataError(f"{path.parent} is not a folder")
    if not path.is_file():
        raise DataError(f"{path} is missing")
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:  # NumPy's header parser fails in many types
        kinds = "numbers, or strings with dtype=str"
        raise DataError(f"{path} is not a .npy array of {kinds}: {error}") from error


def _read_vectors(path: Path, axes: tuple[str, ...]) -> np.ndarray:
    vectors = _read(path)
    if vectors.ndim != len(axes):
        raise DataError(f"{path} has shape {vectors.shape}, not [{', '.join(axes)}]")
    if vectors.dtype.kind != "f":
        hint = ": if these are float16 bits, save .view('float16')" * (vectors.dtype == np.uint16)
        raise DataError(f"{path} holds {vectors.dtype}, not floats{hint}")
    return vectors


def _read_list(path: Path, kinds: str, holding: str) -> np.ndarray:
    values = _read(path)
    if values.ndim != 1 or (len(values) and values.dtype.kind not in kinds):
        raise DataError(f"{path} must be a list of {holding}, not {values.dtype} {values.shape}")
    return values


def _read_ids(path: Path, count: int, counted_in: str) -> list[Id]:
    """The ids in a file or, if it is absent, the positions 0, 1, 2 and so on."""
    if not os.path.lexists(path):
        return list(range(count))
    values = _read_list(path, "iuUS", "strings or integers")
    if len(values) != count:
        raise DataError(f"{path} has {len(values)} ids, but {counted_in} has {count} entries")
    try:
        ids = (np.strings.decode(values) if values.dtype.kind == "S" else values).tolist()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} holds ids that are not UTF-8") from error
    return _check_distinct(path, ids)


def _read_records(path: Path, id_name: str) -> Iterator[dict[str, Any]]:
    try:
        with path.open("rb") as file:
            for number, record in read_objects(file, tagged.loads):
                if not isinstance(record.get(id_name), str | int):
                    raise DataError(f"line {number} has no {id_name!r}, a string or an integer")
                yield record
    except DataError as error:
        raise DataError(f"cannot read {path}: {error}") from error


def _check_distinct(path: Path, ids: list[Id]) -> list[Id]:
    if len(set(ids)) < len(ids):
        raise DataError(f"{path} has the id {Counter(ids).most_common(1)[0][0]!r} more than once")
    return ids


class Folder:
    """The documents of a folder. Their vectors are read from disk as they are needed."""

    def __init__(self, folder: Path) -> None:
        vectors, lengths = folder / "documents.npy", folder / "doclens.npy"
        self.vectors = _read_vectors(vectors, ("tokens", "dim"))
        self.lengths = _read_list(lengths, "iu", "integers")
        if not len(self.lengths):
            raise DataError(f"{lengths} lists no documents")
        if self.lengths.min() < 1:
            raise DataError(f"{lengths} gives document {self.lengths.argmin()} no rows")
        tokens = sum(self.lengths.tolist())
        if tokens != len(self.vectors):
            raise DataError(
                f"{lengths} adds up to {tokens} tokens, but {vectors.name} has {len(self.vectors)}"
            )
        self.token_ids = None
        if os.path.lexists(token_ids := folder / "token_ids.npy"):
            self.token_ids = _read_list(token_ids, "iu", "integers")
            if len(self.token_ids) != tokens:
                raise DataError(
                    f"{token_ids} has {len(self.token_ids)} ids, but {vectors.name} has {tokens}"
                )
        self.has_ids = (folder / "doc_ids.npy").exists()
        self.ids = _read_ids(folder / "doc_ids.npy", len(self.lengths), lengths.name)
        self._records = folder / RECORDS if os.path.lexists(folder / RECORDS) else None
        if self._records:
            ids = [record["id"] for record in _read_records(self._records, "id")]
            if len(ids) != len(self.ids) or (self.has_ids and ids != self.ids):
                raise DataError(f"{self._records} does not list the documents of the .npy files")
            self.ids, self.has_ids = _check_distinct(self._records, ids), True

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Document]:
        end, records = 0, self._records and _read_records(self._records, "id")
        for document_id, length in zip(self.ids, self.lengths.tolist(), strict=True):
            span, end = slice(end, end + length), end + length
            token_ids = None if self.token_ids is None else self.token_ids[span]
            if token_ids is not None and token_ids[0] < 0 and (token_ids == NO_TOKEN).all():
                token_ids = None
            record = next(records) if records else {}
            text, metadata = record.get("text"), record.get("metadata")
            yield Document(document_id, self.vectors[span], token_ids, text, metadata)


def read_queries(folder: Path) -> dict[Id, Any]:
    """Each query's vectors [tokens, dim], by its id."""
    path = folder / "queries.npy"
    queries = np.array(_read_vectors(path, ("queries", "tokens", "dim")))
    if not len(queries):
        raise DataError(f"{path} holds no queries")
    ids = _read_ids(folder / "queries_ids.npy", len(queries), path.name)
    return dict(zip(ids, queries, strict=True))


def read_text_queries(folder: Path) -> dict[Id, Any]:
    """Each query's text, by its id."""
    path = folder / "queries.jsonl"
    records = list(_read_records(path, "_id"))
    if not records or not all(isinstance(record.get("text"), str) for record in records):
        raise DataError(f"{path} must have a query with a 'text' on each line")
    ids = _check_distinct(path, [record["_id"] for record in records])
    return dict(zip(ids, (record["text"] for record in records), strict=True))
