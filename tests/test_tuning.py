"""The dials, as pure functions of a request and of the index's size."""

import pytest

from tachiomdb import SearchSettings
from tachiomdb.engine.search.tuning import Shape, choose_stages, watching_for_skew, widened
from tachiomdb.kernels.layout import MAX_BEAM

PASSAGES = Shape(query_tokens=32, width=128, documents=100_000, document_tokens=100)


def dials(k=10, effort=1.0, shape=PASSAGES, **settings):
    return choose_stages(k, effort, SearchSettings(**settings), shape).shortlist


def test_the_default_for_passages():
    assert (dials().probes, dials().beam, dials().fewest, dials().futile) == (36, 12, 635, 22_500)


@pytest.mark.parametrize("dial", ["probes", "beam", "fewest", "patience", "deviations", "reach"])
def test_more_effort_turns_every_dial_up(dial):
    low, usual, high = (getattr(dials(effort=effort), dial) for effort in (0.1, 1, 10))
    assert low < usual < high


@pytest.mark.parametrize(
    "change", [{"documents": 10**6}, {"document_tokens": 8}, {"query_tokens": 2}]
)
def test_more_candidates_where_gather_says_less(change):
    assert dials(shape=PASSAGES._replace(**change)).fewest > dials().fewest


@pytest.mark.parametrize("k", [1, 10, 1000, 10**9])
def test_any_k_gets_enough_candidates_and_a_beam_that_fits(k):
    chosen = dials(k, effort=1e-3)
    assert chosen.fewest >= k and 1 <= chosen.beam <= MAX_BEAM and 1 <= chosen.probes <= MAX_BEAM


def test_the_papers_knobs_are_taken_as_given_and_never_give_up():
    chosen = dials(k_centroids=7, ef_search=50, k_docs_to_score=300, alpha=0.4)
    assert (chosen.probes, chosen.beam, chosen.alpha) == (7, 50, 0.4)
    assert chosen.fewest == chosen.most == 300
    assert not chosen.reached_only and chosen.futile > PASSAGES.documents


def test_widening_ends_at_every_centroid_or_the_widest_beam():
    assert widened(dials(), 10**6).probes == 144 and widened(dials(), 36) is None
    assert widened(dials(k_centroids=MAX_BEAM), 10**6) is None


def test_a_stricter_filter_is_tried_on_more_documents():
    assert [watching_for_skew(dials(), share).skew_sample for share in (0.5, 0.01)] == [128, 6400]
