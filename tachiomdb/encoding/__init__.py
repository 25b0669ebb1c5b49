"""A connection's text model: agreeing with the file on which it is, and encoding with it."""

from tachiomdb.encoding.texts import BATCH_TEXTS, Encoding

__all__ = ["BATCH_TEXTS", "Encoding"]
