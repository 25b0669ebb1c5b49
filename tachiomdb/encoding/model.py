"""A connection's encoder: loading it, recording it in the file, and refusing any other."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tachiomdb.encoders import pretrained, sketches
from tachiomdb.encoders.encoder import Encoder
from tachiomdb.encoders.layouts import DEFAULT_MODEL
from tachiomdb.encoders.with_torch import TorchEncoder
from tachiomdb.encoding import identity
from tachiomdb.engine.collection import Collection
from tachiomdb.errors import DataError, OperationalError, ProgrammingError
from tachiomdb.types import ModelInfo
from tachiomdb.validation.models import check_model_info, check_model_name
from tachiomdb.validation.scalars import show


class _State(NamedTuple):
    """All of a file that decides how an encoder is checked."""

    recorded: ModelInfo | None
    has_documents: bool


@contextmanager
def _probing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OperationalError(
            "cannot tell whether this is the database's model, as it failed on the test text "
            f"that the recorded one encoded: {type(error).__name__}: {error}"
        ) from error


class Model:
    """A model that the file records by name is loaded only when there is text to encode."""

    _collection: Collection

    def __init__(self, model: Any) -> None:
        self.loaded: Encoder | None = None
        self._info: ModelInfo | None = None  # what is known of this connection's model
        self._is_named = isinstance(model, str | os.PathLike) and bool(os.fspath(model))
        self._loading = threading.Lock()
        self._agreed: _State | None = None  # the last one that the encoder was checked against
        if self._is_named:
            name, revision = pretrained.split_name(os.fspath(model))
            self._info = check_model_info(ModelInfo(name, revision, loadable=True))
        elif isinstance(model, ModelInfo):
            self._info = check_model_info(model)
        elif isinstance(model, Encoder):
            self._adopt(model)
        elif hasattr(model, "encode_document") and hasattr(model, "token_pooling"):
            self._adopt(TorchEncoder(model))
        elif hasattr(model, "encode_document"):  # another of sentence-transformers' classes
            raise DataError(
                f"a {type(model).__name__} object cannot be the model: pass the name of a ColBERT "
                f"model, which gives a vector for each token, such as {DEFAULT_MODEL!r}, "
                "or a MultiVectorEncoder"
            )
        elif model is not None:
            raise DataError(
                "model must be a name, a folder, a ModelInfo, or an object with encode_documents "
                f"and encode_queries, not {show(model)}"
            )

    def load_if_named(self) -> None:
        """Before a file or collection is made, so that a wrong name leaves nothing."""
        if self._is_named:
            self._load(None)

    def _adopt(self, encoder: Encoder) -> None:
        name = getattr(encoder, "name", None)
        info = ModelInfo(check_model_name(name) if isinstance(name, str) and name else None)
        self._info, self.loaded = identity.with_sketches(info, encoder), encoder

    def _to_load(self, recorded: ModelInfo | None) -> ModelInfo | None:
        """The file's record comes first, since it pins the revision unless the caller does."""
        wanted = next((info for info in (recorded, self._info) if info and info.loadable), None)
        if wanted and self._is_named and self._info and self._info.revision:
            return wanted._replace(revision=self._info.revision)
        return wanted

    def _load(self, recorded: ModelInfo | None) -> Encoder:
        with self._loading:
            if self.loaded is None:
                if (wanted := self._to_load(recorded)) is None:
                    if (known := recorded or self._info) is None:
                        raise ProgrammingError(
                            "there is no model to encode text: connect(model=...)"
                        )
                    which = repr(known.name) if known.name else "that made the database"
                    raise ProgrammingError(f"pass the encoder {which} as connect(model=...)")
                if recorded and self._info:
                    identity.check_same(recorded, self._info)
                encoder, info = pretrained.load(wanted)
                self._info, self.loaded = identity.with_sketches(info, encoder), encoder
            return self.loaded

    def _state(self) -> _State:
        return self._collection.read(lambda s: _State(s.model(), s.head.documents > 0))

    def attach(self, collection: Collection) -> None:
        """Agree with the file on the model, and record what the file does not yet know of it."""
        self._collection = collection
        self._may_roll_back = collection.transactions.in_transaction
        if self._info is None:
            return
        state = self._state()
        recorded = state.recorded
        is_complete = recorded and recorded.loadable and identity.has_output(recorded)
        if self._is_named and collection.transactions.may_write and not is_complete:
            self._load(recorded)
        self._agree(state)
        if collection.transactions.may_write and (better := self._better_record(recorded)):
            collection.write(lambda writer: writer.record_model(better, recorded))
            self._agree(self._state())  # another connection may have been first

    def before_writing(self) -> None:
        """Record the model again, if a rollback may have undone its record."""
        if self._may_roll_back:
            self.attach(self._collection)

    def _better_record(self, recorded: ModelInfo | None) -> ModelInfo | None:
        """What to record in place of the file's record, if this connection knows more."""
        own = self._info
        if own is None or recorded is None:
            return own
        adds_name = (own.loadable and not recorded.loadable) or (own.name and not recorded.name)
        adds_output = identity.has_output(own) and not identity.has_output(recorded)
        if not adds_name and not adds_output:
            return None
        return (own if adds_name or own.loadable else recorded)._replace(
            dimension=recorded.dimension or own.dimension,
            document_sketch=recorded.document_sketch or own.document_sketch,
            query_sketch=recorded.query_sketch or own.query_sketch,
        )

    def _check(self, recorded: ModelInfo | None, has_documents: bool) -> None:
        """Raise if anything in the file shows that it has another model."""
        if recorded and self._info:
            identity.check_same(recorded, self._info)
        if self.loaded is None or (recorded and recorded.document_sketch):
            return
        if recorded and recorded.sample:  # all that an older release recorded of the output
            with _probing():
                sample = identity.probe(self.loaded, sketches.SAMPLE_PROBE, is_query=False)[-1]
            identity.check_same(recorded, ModelInfo(None, sample=sample.tolist()))
        elif has_documents:
            documents = self._collection.read(identity.stored_texts)
            identity.check_reproduces(self.loaded, documents, recorded)

    def _agree(self, state: _State) -> None:
        """Check once for each state of the file, since an encoder's calls may cost money."""
        if state != self._agreed:
            self._check(*state)
            self._agreed = None if self.loaded is None else state

    def available(self) -> bool:
        return self.loaded is not None or self._to_load(self._state().recorded) is not None

    def encoder(self, is_query: bool) -> Encoder:
        """The encoder, loaded if need be, for encoding one side.

        The file is consulted at every call: another connection may have recorded its model since.
        """
        state = self._state()
        encoder = self._load(state.recorded)
        own, recorded = self._info, state.recorded
        # A sketch is missing if the encoder failed on the probe, perhaps only that once.
        has_failed = own and not identity.sketch_of(own, is_query)
        if own and has_failed and recorded and identity.sketch_of(recorded, is_query):
            with _probing():
                own = identity.with_sketch(own, encoder, is_query)
            identity.check_same(recorded, own)
            self._info = own
        self._agree(state)
        return encoder
