"""Damage to every page of a small database, so that no lucky choice of pages can pass."""

from mmap import PAGESIZE

import numpy as np
import pytest
from damage import Victim, tree_pages
from platforms import needs_fork
from scenarios import small_sizes

from tachiomdb.storage import opening, transaction

pytestmark = needs_fork
ERROR_OR_HARMLESS = {"DatabaseError", "right answers"}


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    with small_sizes():
        yield Victim(tmp_path_factory.mktemp("damage") / "victim", commits=24)


def zeroed(victim, page):
    data = bytearray(victim.contents)
    data[page * PAGESIZE : (page + 1) * PAGESIZE] = bytes(PAGESIZE)
    return data


def flipped(victim, page):
    data, rng = bytearray(victim.contents), np.random.default_rng(page)
    data[page * PAGESIZE + rng.integers(PAGESIZE)] ^= 1 << rng.integers(8)
    return data


def cut_off(victim, page):
    return victim.contents[: page * PAGESIZE + (page % 3 == 0)]


def all_pages(victim):
    return range(len(victim.contents) // PAGESIZE)


def outcomes(victim, harm, pages, **options):
    """Each outcome, with the pages whose damage had it."""
    found = {}
    for page in pages:
        found.setdefault(victim.outcome(harm(victim, page), **options), []).append(page)
    assert "DatabaseError" in found
    return found


def test_the_undamaged_file_gives_right_answers(victim):
    assert victim.outcome(victim.contents) == "right answers"


def test_a_truncated_file_is_an_error_or_harmless(victim):
    assert outcomes(victim, cut_off, all_pages(victim)).keys() <= ERROR_OR_HARMLESS


@pytest.mark.parametrize("harm", [zeroed, flipped])
def test_damage_to_a_value_is_an_error_or_harmless(victim, harm):
    pages = sorted({*all_pages(victim)} - {*tree_pages(victim.contents)})
    assert outcomes(victim, harm, pages).keys() <= ERROR_OR_HARMLESS


@pytest.mark.parametrize("harm", [zeroed, flipped])
def test_damage_to_a_small_tree_is_an_error_or_harmless(victim, harm):
    assert outcomes(victim, harm, tree_pages(victim.contents)).keys() <= ERROR_OR_HARMLESS


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(transaction, "VISITED_KEYS", 0)
    monkeypatch.setattr(opening, "WALKED_BYTES", 0)


@pytest.mark.parametrize("harm", [zeroed, flipped])
def test_damage_to_a_large_tree_gives_no_wrong_answer_and_no_hang(victim, harm, as_if_large):
    """It may end the process: LMDB aborts when a cursor steps forward onto a zeroed leaf.

    Nothing is written before `check` has passed, since a delete beside such a leaf can crash too.
    """
    found = outcomes(victim, harm, tree_pages(victim.contents))
    assert found.keys() <= ERROR_OR_HARMLESS | {"signal"}


@pytest.mark.parametrize("harm", [zeroed, flipped])
def test_check_finds_damage_to_the_tree_without_crashing(victim, harm, as_if_large):
    found = outcomes(victim, harm, tree_pages(victim.contents), check_first=True)
    assert found.keys() <= ERROR_OR_HARMLESS
