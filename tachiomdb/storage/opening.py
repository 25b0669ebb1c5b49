"""Handing a file to LMDB, after the checks that keep a damaged one from crashing it."""

import os
from functools import partial
from typing import Any

import lmdb

from tachiomdb.guards import waiting_up_to
from tachiomdb.storage import files
from tachiomdb.storage.claim import FileClaim
from tachiomdb.storage.mapping import first_size
from tachiomdb.storage.transaction import Damage, Transaction

MAX_READERS = 1024
WALKED_BYTES = 4 * 2**20  # a larger file would take too long to walk at each opening
_NO_WAIT = partial(waiting_up_to, 0, "another writer")  # the whole opening is tried again


def _is_cut_short(path: str) -> bool:
    """Free pages may be missing from the end, since LMDB never writes some."""
    header = files.read_header(path)
    if header.used_bytes <= os.path.getsize(path):
        return False
    return files.ends_inside_a_value(path, header.page_size) or files.tree_fault(path) is not None


def _has_damaged_pages(path: str) -> bool:
    """LMDB trusts a value's stored size and place, and a wrong one can be a SIGBUS."""
    faults = files.tree_faults(path) if os.path.getsize(path) <= WALKED_BYTES else []
    # A garbled key crashes nothing, and the other documents should stay readable.
    return any("out of order" not in fault for fault in faults)


def open_lmdb(claim: FileClaim, writable: bool) -> Any:
    # Reading past the end of a truncated file would be a SIGBUS.
    if claim.confirmed(partial(_is_cut_short, claim.path), _NO_WAIT):
        raise Damage("it is cut short")
    return lmdb.open(
        claim.path,
        map_size=first_size(claim.path),
        subdir=False,
        readonly=not writable,
        lock=claim.turns is not None,
        create=False,
        sync=not claim.private,
        mode=0o666,
        max_readers=MAX_READERS,
        max_spare_txns=0,
    )


def verify(claim: FileClaim, txn: Transaction) -> None:
    """What is quick enough for every opening. `check` walks the pages of a file of any size."""
    files.check_format(claim.path, txn)
    txn.visit_leaves()
    if claim.confirmed(lambda: not files.read_header(claim.path).commits_alternate, _NO_WAIT):
        raise Damage("its header is inconsistent")
    if claim.confirmed(partial(_has_damaged_pages, claim.path), _NO_WAIT):
        raise Damage("a page of its keys is inconsistent")
