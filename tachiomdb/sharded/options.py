"""The options of a connection to shards."""

from dataclasses import dataclass
from typing import Any, get_args

from tachiomdb.connection import check_wanted
from tachiomdb.types import MaintenanceMode, StoredAs
from tachiomdb.validation import scalars


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of `connect`, and one more. They are checked at once, before any shard is made."""

    collection: str | None = None
    readonly: bool = False
    vectors: StoredAs | None = None
    model: Any = None
    language: str | None = None
    maintenance: MaintenanceMode = "background"
    timeout: float = 30
    allow_partial: bool = False  # whether a search goes on without the shards that cannot answer

    def __post_init__(self) -> None:
        check_wanted(self.collection, self.vectors, None, self.language)
        scalars.check_choice("maintenance", self.maintenance, get_args(MaintenanceMode))
        scalars.check_number("timeout", self.timeout, 0.001, float("inf"))
        scalars.check_flag("readonly", self.readonly)
        scalars.check_flag("allow_partial", self.allow_partial)
