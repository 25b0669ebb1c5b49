"""Opening a file, and making it if need be."""

import os
from typing import get_args

from tachiomdb.connection import Connection, PathLike, check_wanted
from tachiomdb.encoders.encoder import Encoder
from tachiomdb.engine.maintenance.upkeep import Upkeep
from tachiomdb.engine.registry import Lease
from tachiomdb.engine.transactions import Transactions
from tachiomdb.storage.claim import Access
from tachiomdb.storage.creating import create_if_missing, create_private
from tachiomdb.types import MaintenanceMode, ModelInfo, StoredAs
from tachiomdb.validation import scalars


def connect(
    path: PathLike,
    *,
    collection: str | None = None,
    readonly: bool = False,
    vectors: StoredAs | None = None,
    model: PathLike | Encoder | ModelInfo | None = None,
    language: str | None = None,
    maintenance: MaintenanceMode = "background",
    timeout: float = 30,
) -> Connection:
    """Open a database file, creating it unless `readonly`. ":memory:" is gone once closed.

    `collection` names one of the file's collections, which is created likewise. `vectors` is how a
    new one stores them: "compact" (the default), "int8" or "float16". `model` encodes text: a name
    or folder, which the collection records, or an `Encoder`. It also records `language`, by which
    keywords are stemmed. With `maintenance="manual"`, training and merging wait for `maintain()`.
    `timeout` is the seconds to wait for a lock.
    """
    name = scalars.check_path(path)
    scalars.check_choice("maintenance", maintenance, get_args(MaintenanceMode))
    timeout = scalars.check_timeout(timeout)
    wanted = check_wanted(collection, vectors, model, language)
    access = Access.PRIVATE if isinstance(path, str) and path == ":memory:" else Access.SHARED
    if not readonly and not os.path.exists(name):
        wanted.encoding.load_if_named()
    default_type = (vectors or "compact") if collection is None else None
    if access is Access.PRIVATE:
        name = create_private(default_type)
    elif not readonly:
        create_if_missing(name, default_type, timeout)
    lease, upkeep = Lease(), None
    try:
        lease.open(name, timeout, access)
        transactions = Transactions(lease, readonly, timeout)
        upkeep = Upkeep(transactions, in_background=maintenance == "background")
        return Connection(transactions, upkeep, wanted)
    except BaseException:
        lease.release()
        if upkeep is not None:
            upkeep.abandon(wait=True)  # or its thread would keep the file open for a while
        raise
