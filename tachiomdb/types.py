"""The plain types of the public API: documents, hits, options and reports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, get_args

Id: TypeAlias = str | int
Metadata: TypeAlias = Mapping[str, Any]
Where: TypeAlias = Mapping[str, Any]  # a filter on metadata
ArrayLike: TypeAlias = Any  # a NumPy array, nested lists or a torch tensor


class Document(NamedTuple):
    id: Id
    vectors: ArrayLike = None  # float [tokens, dim] or [1, tokens, dim]
    token_ids: ArrayLike = None  # int [tokens], each vector's vocabulary id
    text: str | None = None
    metadata: Metadata | None = None


class Table(Protocol):
    """Such as those of Arrow, pandas and Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


# Rows, tables, one table, or a dict of columns. A Hugging Face dataset is an iterable of rows.
Documents: TypeAlias = Iterable[Document | Mapping[str, Any] | Table] | Table | Mapping[str, Any]


class Hit(NamedTuple):
    id: Id
    score: float  # what the mode ranks by: MaxSim, BM25, or the two fused
    text: str | None
    metadata: dict[str, Any] | None
    mean_score: float  # comparable between queries: MaxSim per query token, or BM25 per rarity


class Match(NamedTuple):
    """A query token's share of a score."""

    query_token: int  # its row in the query, not counting padding
    row: int  # its best row of the document's vectors
    score: float
    span: tuple[int, int] | None = None  # where that row's token is in the document's text


class Encoded(NamedTuple):
    """What an encoder makes of a document's text."""

    vectors: ArrayLike  # float [tokens, dim]
    token_ids: ArrayLike = None  # int [tokens]


StoredAs: TypeAlias = Literal["compact", "int8", "float16"]
Mode: TypeAlias = Literal["semantic", "keyword", "hybrid"]
MODES: tuple[Mode, ...] = get_args(Mode)
MaintenanceMode: TypeAlias = Literal["background", "manual"]

# Called with a stage's name, the work done in it, and its total if that is known.
Progress: TypeAlias = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The paper's own knobs. Each one left at None follows `effort`."""

    k_centroids: int | None = None  # centroids probed per query token
    ef_search: int | None = None  # width of the graph walk per query token
    k_docs_to_score: int | None = None  # a fixed number of candidates
    alpha: float | None = None  # drop candidates this share below the k-th gather score


@dataclass(frozen=True)
class Stats:
    documents: int
    tokens: int
    dimension: int | None  # None until the first document
    vectors: StoredAs | Literal["none"]
    model: str | None  # the recorded text encoder
    file_bytes: int
    centroids: int  # in the newest generation
    side_centroids: int  # added since training, for unseen tokens and outlying vectors
    segments: int
    generations: int  # more than one while a re-clustering moves the segments over
    trainings: int  # how often the database has been clustered
    tail_documents: int  # in no segment yet, and so scored exactly by every search
    drift: float  # tokens written or deleted since training, per token trained on
    due: tuple[str, ...]  # of "train", "index" and "merge"
    maintenance_error: str | None  # this process's last background failure, until a success
    language: str  # by which words are stemmed


class Stage(NamedTuple):
    """One stage of a search."""

    name: str
    seconds: float
    candidates: int  # the centroids or documents that it scored or let through


class Compaction(NamedTuple):
    documents: int
    bytes_before: int
    bytes_after: int  # an estimate, in a dry run
    retrained: bool


class ModelInfo(NamedTuple):
    """The text encoder that a file records."""

    name: str | None  # None for an object that has none
    revision: str | None = None
    document_length: int | None = None  # in tokens
    query_length: int | None = None  # in tokens
    sample: Sequence[float] = ()  # one vector of a fixed text, if it is loadable
    loadable: bool = False  # by its name; if not, it was the user's own object
    dimension: int | None = None
    # Digests of its vectors for a fixed text: empty if it failed on that, None if it was not asked.
    document_sketch: bytes | None = None
    query_sketch: bytes | None = None


class Added(NamedTuple):
    """What `add` did, or in a dry run would do."""

    updated: int  # files, as are the next two
    unchanged: int
    removed: int
    passages: int  # newly encoded, and so none in a dry run
    failures: dict[str, str]  # why, by path
    skipped: dict[str, str]  # why, by path; a folder's path ends in a separator
    changes: dict[str, str]  # "new", "changed", "moved" or "removed", by path
