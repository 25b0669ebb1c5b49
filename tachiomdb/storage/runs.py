"""One field's entries in one block of rows, held in memory for filters."""

from bisect import bisect_left
from collections.abc import Iterable
from copy import copy
from functools import cached_property

import numpy as np

from tachiomdb.storage import fields, keys, records
from tachiomdb.storage.fields import BLOCK_ROWS, LONGEST_TERM, Stamp
from tachiomdb.storage.terms import Span, terms_of
from tachiomdb.storage.transaction import Transaction

_FEW_VALUES = 16


class Wanted:
    """The terms in any of some spans. If there are several, each is of a single value."""

    def __init__(self, spans: Iterable[Span]) -> None:
        spans = list(spans)
        # Many values are looked up as a set, since one search for each would be slow.
        self.values = {low for low, _ in spans} if len(spans) > _FEW_VALUES else set()
        self.spans = [] if self.values else spans
        # Cut terms that these may lie on either side of, and whose whole terms are thus needed.
        ends = (end for span in spans for end in span)
        self.cuts = {end[:LONGEST_TERM] for end in ends if len(end) > LONGEST_TERM}

    def is_among(self, terms: list[bytes]) -> bool:
        """Whether one of sorted terms is wanted."""
        for low, high in self.spans:
            if (at := bisect_left(terms, low)) < len(terms) and terms[at] < high:
                return True
        return bool(self.values) and not self.values.isdisjoint(terms)


class _Sorted:
    """Keys in order, each a prefix, a term and a place."""

    def __init__(self, prefix: bytes, entries: list[bytes]) -> None:
        self._prefix, self._keys = prefix, entries
        places = np.frombuffer(b"".join([key[-2:] for key in entries]), ">u2")
        self._places = places.astype(np.intp)

    @cached_property
    def by_term(self) -> dict[bytes, list[int]]:
        places: dict[bytes, list[int]] = {}
        for key, place in zip(self._keys, self._places.tolist(), strict=True):
            places.setdefault(key[len(self._prefix) : -2], []).append(place)
        return places

    def between(self, low: bytes, high: bytes) -> np.ndarray:
        """The places intp [*] of the terms from `low` up to, but without, `high`."""
        first = bisect_left(self._keys, self._prefix + low)
        return self._places[first : bisect_left(self._keys, self._prefix + high, first)]

    def mark_values(self, values: set[bytes], marks: np.ndarray) -> None:
        if values:
            known = self.by_term
            marks[[place for term in known.keys() & values for place in known[term]]] = True


class Run:
    def __init__(self, txn: Transaction, block: int, field: str, stamp: Stamp) -> None:
        self.stamp, self._block, self._field, code = stamp, block, field, fields.field_code(field)
        entries = fields.read_entries(txn, block, code, stamp)
        self._entries = _Sorted(keys.of_run(keys.ENTRY, block, code), entries)
        self._whole: dict[bytes, _Sorted] = {}  # by a cut term, those that it stands for
        self._patches: dict[int, list[bytes]] = {}  # by place, the terms of rows that have changed
        self._patches_tried = 0

    @property
    def is_worn(self) -> bool:
        """Whether trying its patches has by now cost as much as reading it again would."""
        return self._patches_tried > self.stamp.entries

    def _terms(self, txn: Transaction, place: int) -> list[bytes]:
        record = records.find_record(txn, self._block * BLOCK_ROWS + place)
        return [] if record is None else sorted(terms_of(record.metadata, self._field))

    def updated(self, txn: Transaction, stamp: Stamp) -> "Run":
        """The run as another state has it. Only changed rows are read, if its stamp names them."""
        changed = stamp.places_changed_since(self.stamp)
        if changed is None:
            return Run(txn, self._block, self._field, stamp)
        run = copy(self)
        run.stamp, run._whole, run._patches = stamp, self._whole.copy(), self._patches.copy()
        run._patches.update({place: self._terms(txn, place) for place in changed})
        return run

    def _whole_terms(self, txn: Transaction, cut: bytes) -> _Sorted:
        if (known := self._whole.get(cut)) is None:
            entries = [
                term + place.to_bytes(2)
                for place in self._entries.between(cut, cut + b"\xff").tolist()
                for term in self._terms(txn, place)
                if term.startswith(cut)
            ]
            known = self._whole[cut] = _Sorted(b"", sorted(entries))
        return known

    def mark(self, txn: Transaction, wanted: Wanted, marks: np.ndarray) -> None:
        """Set marks bool [BLOCK_ROWS], which are all false, where a row has a wanted term."""
        if not self.stamp.entries:
            return
        entries = self._entries
        entries.mark_values(wanted.values, marks)
        for low, high in wanted.spans:
            after_cut = low[:LONGEST_TERM] + b"\xff" if len(low) > LONGEST_TERM else low
            marks[entries.between(after_cut, high[:LONGEST_TERM])] = True
        for cut in entries.by_term.keys() & wanted.cuts if wanted.values else wanted.cuts:
            whole = self._whole_terms(txn, cut)
            whole.mark_values(wanted.values, marks)
            for span in wanted.spans:
                marks[whole.between(*span)] = True
        self._patches_tried += len(self._patches)
        for place, terms in self._patches.items():
            marks[place] = wanted.is_among(terms)
