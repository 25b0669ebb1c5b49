"""An embedded, transactional database for late-interaction (ColBERT, ColPali) search."""

from tachiomdb.compaction import compact
from tachiomdb.connecting import connect
from tachiomdb.connection import Connection, validate
from tachiomdb.cursor import Cursor
from tachiomdb.encoders.encoder import Encoder
from tachiomdb.encoders.pretrained import DEFAULT_MODEL
from tachiomdb.errors import (
    BusyError,
    ClosedError,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    MissingExtraError,
    OperationalError,
    ProgrammingError,
    ShardError,
)
from tachiomdb.types import (
    Added,
    Compaction,
    Document,
    Encoded,
    Hit,
    Match,
    ModelInfo,
    SearchSettings,
    Stage,
    Stats,
)

__all__ = [
    "DEFAULT_MODEL",
    "Added",
    "BusyError",
    "ClosedError",
    "Compaction",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Document",
    "Encoded",
    "Encoder",
    "Error",
    "Hit",
    "IntegrityError",
    "InterfaceError",
    "Match",
    "MissingExtraError",
    "ModelInfo",
    "OperationalError",
    "ProgrammingError",
    "SearchSettings",
    "ShardError",
    "Stage",
    "Stats",
    "compact",
    "connect",
    "validate",
]
