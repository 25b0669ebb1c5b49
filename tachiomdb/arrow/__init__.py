"""Arrow tables, in and out. Import this only where it is used: it needs the `arrow` extra."""

from tachiomdb.errors import needs_extra

with needs_extra("arrow", "reading or writing a table"):
    from tachiomdb.arrow.reading import cells_of, rows_of
    from tachiomdb.arrow.writing import reader_of

__all__ = ["cells_of", "reader_of", "rows_of"]
