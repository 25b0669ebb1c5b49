"""Writing a database's documents as a folder that `import` reads."""

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np

from tachiomdb import Connection, DataError, tagged
from tachiomdb.cli.folder import NO_TOKEN, RECORDS
from tachiomdb.cli.model_file import write_model
from tachiomdb.types import Id, Progress

_LONGEST_LISTED_ID = 256  # every id in a .npy takes as much room as the longest


def _begin_array(file: IO[bytes], dtype: type, shape: tuple[int, ...]) -> None:
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _save_ids(path: Path, ids: list[Id]) -> None:
    """Save the ids for other programs, if an array holds them unchanged."""
    if max(len(str(document_id)) for document_id in ids) <= _LONGEST_LISTED_ID:
        listed = np.array(ids)
        if listed.dtype.kind in "iuU" and listed.tolist() == ids:
            np.save(path, listed)


def _write(con: Connection, folder: Path, progress: Progress) -> int:
    stats, ids, lengths, has_token_ids = con.stats(), [], [], False
    if stats.dimension is None or not stats.documents:
        raise DataError("the database holds no documents")
    with ExitStack() as stack:
        names = ("documents.npy", "token_ids.npy", RECORDS)
        vectors, tokens, records = (stack.enter_context((folder / n).open("wb")) for n in names)
        _begin_array(vectors, np.float32, (stats.tokens, stats.dimension))
        _begin_array(tokens, np.int64, (stats.tokens,))
        for document in con.scan(vectors=True):
            ids.append(document.id)
            lengths.append(len(document.vectors))
            has_token_ids |= (token_ids := document.token_ids) is not None
            vectors.write(document.vectors)
            tokens.write((np.full(lengths[-1], NO_TOKEN) if token_ids is None else token_ids).data)
            records.write(f"{tagged.record_line(document)}\n".encode())
            progress("exporting", len(ids), stats.documents)
    np.save(folder / "doclens.npy", np.array(lengths, np.int32))
    _save_ids(folder / "doc_ids.npy", ids)
    if model := con.model_info():
        write_model(folder, model)
    if not has_token_ids:
        (folder / "token_ids.npy").unlink()
    for path in folder.iterdir():
        with path.open("rb+") as file:  # Windows syncs only a file that is open for writing
            os.fsync(file)
    return len(ids)


def write_folder(con: Connection, folder: Path, progress: Progress) -> int:
    """The folder appears whole, and private to its owner. Returns the number of documents."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder} exists already, and is not an empty folder")
    if not folder.parent.is_dir():
        raise DataError(f"cannot create {folder}: the folder {folder.parent} does not exist")
    with TemporaryDirectory(".partial", f"{folder.name}.", folder.parent) as draft, con.snapshot():
        count = _write(con, Path(draft), progress)
        if os.name == "nt" and folder.exists():
            folder.rmdir()  # Windows cannot rename onto a folder, even an empty one
        os.replace(draft, folder)
    return count
