"""The dials, as pure functions of a request and of the index's size."""

import pytest

from tachiomdb import SearchSettings
from tachiomdb.engine.search.tuning import (
    Shape,
    choose_stages,
    deepened,
    watching_for_skew,
    widened,
)
from tachiomdb.kernels.layout import MAX_BEAM

PASSAGES = Shape(
    query_tokens=32,
    width=128,
    documents=100_000,
    share=1.0,
    document_tokens=100,
    centroids=80_000,
    stand_ins=0.0,
    scan=False,
)


def stages(k=10, effort=1.0, shape=PASSAGES, **settings):
    return choose_stages(k, effort, SearchSettings(**settings), shape)


def dials(*args, **options):
    return stages(*args, **options).dials


def test_the_default_for_passages():
    assert (dials().probes, dials().beam, dials().fewest, dials().futile) == (36, 18, 24, 41_943)


@pytest.mark.parametrize(
    "dial", ["probes", "beam", "lead_share", "confidence", "patience", "deviations", "reach"]
)
def test_more_effort_turns_every_dial_up(dial):
    low, usual, high = (getattr(dials(effort=effort), dial) for effort in (0.1, 1, 10))
    assert low < usual < high


@pytest.mark.parametrize(
    "change", [{"centroids": 10**6}, {"stand_ins": 1.0}, {"query_tokens": 99}, {"query_tokens": 8}]
)
def test_more_probes_where_each_says_less(change):
    assert dials(shape=PASSAGES._replace(**change)).probes > dials().probes


def test_more_confidence_is_needed_where_more_documents_are_left_unseen():
    small, large = (dials(shape=PASSAGES._replace(documents=n)) for n in (10**4, 10**7))
    assert small.confidence < dials().confidence < large.confidence


def test_a_large_collection_is_never_scored_whole_for_want_of_a_good_order():
    small, large, huge = (
        stages(shape=PASSAGES._replace(documents=n)) for n in (10**4, 10**6, 10**8)
    )
    assert small.may_scan and not large.may_scan
    assert small.dials.futile < large.dials.futile == huge.dials.futile < 50_000
    assert deepened(huge.dials, 100, 100).fewest == 200 and deepened(huge.dials, 6_000, 100) is None


def test_gather_offers_more_documents_under_a_filter():
    filtered = dials(shape=PASSAGES._replace(share=0.1))
    assert filtered.lead_share >= 1 and filtered.first_band == 10 * dials().first_band


@pytest.mark.parametrize("k", [1, 10, 1000, 10**9])
def test_any_k_gets_enough_candidates_and_a_beam_that_fits(k):
    chosen = dials(k, effort=1e-3)
    assert chosen.fewest >= k and 1 <= chosen.beam <= MAX_BEAM and 1 <= chosen.probes <= MAX_BEAM


def test_the_papers_knobs_are_taken_as_given_and_never_give_up():
    chosen = stages(k_centroids=7, ef_search=50, k_docs_to_score=300, alpha=0.4)
    assert (chosen.dials.probes, chosen.dials.beam, chosen.dials.alpha) == (7, 50, 0.4)
    assert chosen.dials.fewest == chosen.dials.most == chosen.dials.warm_up == 300
    assert not chosen.adapts and not chosen.may_scan


def test_widening_ends_at_every_list_of_every_centroid_or_of_the_widest_beam():
    wider = widened(dials(), 10**6)
    assert (wider.probes, wider.lead_share) == (144, 1) and widened(wider, 144) is None
    assert widened(wider._replace(probes=MAX_BEAM), 10**6) is None


def test_a_stricter_filter_is_tried_on_more_documents():
    assert [watching_for_skew(dials(), share).skew_sample for share in (0.5, 0.01)] == [128, 6400]
