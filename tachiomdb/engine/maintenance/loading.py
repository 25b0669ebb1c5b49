"""Bulk loading: store batch by batch without sealing, so that indexing is done once."""

from collections.abc import Iterable

from tachiomdb.engine import limits
from tachiomdb.engine.maintenance.runner import Maintenance
from tachiomdb.engine.writer import Prepared, Writer, check_dimension
from tachiomdb.errors import DataError

_KEY_BYTES = 256  # what a document, and each of its metadata entries, counts beyond its values


def load(maintenance: Maintenance, documents: Iterable[Prepared], total: int | None) -> int:
    """Upsert the documents, and leave them to maintenance; return how many."""
    dimension = maintenance.read(lambda snapshot: snapshot.head.dimension)
    batch: list[Prepared] = []
    stored = size = 0

    def store(writer: Writer) -> None:
        writer.insert(batch, replace=True, in_bulk=True)

    def store_last(writer: Writer) -> None:
        store(writer)
        writer.head.mark_sealed()  # so that maintenance indexes the tail too

    try:
        for document in documents:
            check_dimension(document.id, document.dimension, dimension)
            dimension = document.dimension
            batch.append(document)
            keys = 1 + sum(map(len, document.entries.values()))
            size += len(document.copy) + len(document.record) + _KEY_BYTES * keys
            if size >= limits.LOAD_BYTES:
                maintenance.write(store)
                stored, size = stored + len(batch), 0
                batch.clear()
                maintenance.workers.report("storing", stored, total)
        if batch or stored:
            maintenance.write(store_last)
            stored += len(batch)
    except DataError as error:
        raise DataError(f"{error} (load stopped; {stored} documents were stored)") from error
    maintenance.workers.report("storing", stored, stored)
    return stored
