"""Hybrid search against the two oracles, fused."""

import numpy as np
import pytest
from oracle import Language, WordEncoder, bm25, has_phrase, maxsim

import tachiomdb
from tachiomdb import Document


def spelled(token_ids):
    return ["z" + "".join("bcdfghjklm"[int(digit)] for digit in str(n)) + "k" for n in token_ids]


def fill(con, language, count=400):
    """The texts agree with only half of the vectors, so that the two sides differ."""
    made, texts = language.documents(count), {}
    for document in made:
        texts[document.id] = spelled([*document.token_ids[::2], *language.token_ids(8)])
    given = [d._replace(text=" ".join(texts[d.id]), metadata={"n": d.id % 20}) for d in made]
    con.load(given[:-2])
    con.insert_many(given[-2:])
    return {document.id: con.get(document.id).vectors for document in made}, texts


def ask(language):
    token_ids = language.rng.integers(len(language.words), size=8)
    return language.say(token_ids), spelled(token_ids)


def fused(query, keyword_scores, truth, weight):
    semantic = {key: maxsim(query, vectors) for key, vectors in truth.items()}
    best, best_bm25 = max(semantic.values()), max(keyword_scores.get(key, 0) for key in truth)
    scores = {
        key: (1 - weight) * score / best + weight * keyword_scores.get(key, 0) / best_bm25
        for key, score in semantic.items()
    }
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


@pytest.mark.parametrize("vectors", ["compact", "int8", "float16"])
def test_every_hit_has_both_scores_and_few_are_missed(path, language, small_limits, vectors):
    with tachiomdb.connect(path, vectors=vectors, maintenance="manual") as con:
        (truth, texts), found = fill(con, language), 0
        for _ in range(20):
            query, words = ask(language)
            scores = fused(query, bm25(words, texts), truth, 0.25)
            hits = con.search(query, mode="hybrid", keywords=" ".join(words)).fetchall()
            for hit in hits:
                assert hit.score == pytest.approx(scores[hit.id], abs=0.005)
                assert hit.mean_score == pytest.approx(maxsim(query, truth[hit.id]) / 8, abs=0.005)
            found += len({hit.id for hit in hits} & set(list(scores)[:10]))
    assert found >= 0.95 * 200


@pytest.mark.parametrize("weight", [0, 0.6, 1])
def test_exact_search_is_exact_under_filters_and_groups(path, language, small_limits, weight):
    with tachiomdb.connect(path, vectors="float16", maintenance="manual") as con:
        (truth, texts), (query, words) = fill(con, language), ask(language)
        among = {key: vectors for key, vectors in truth.items() if key % 20 < 12}
        scores = fused(query, bm25(words, texts), among, weight)
        options = {"mode": "hybrid", "keywords": " ".join(words), "keyword_weight": weight}
        options |= {"where": {"n": {"$lt": 12}}, "exact": True}
        hits = con.search(query, 8, **options).fetchall()
        assert [hit.score for hit in hits] == pytest.approx(list(scores.values())[:8], abs=1e-5)
        assert con.search(query, 3, **options).fetchall() == hits[:3]
        assert con.search_many([query] * 2, 8, **options) == [hits] * 2
        best_of_groups = {key % 20: scores[key] for key in reversed(scores)}
        grouped = [hit.score for hit in con.search(query, 20, group_by="n", **options)]
        assert grouped == pytest.approx(sorted(best_of_groups.values(), reverse=True), abs=1e-5)


def test_a_phrase_holds_for_the_keyword_side_alone(con, language):
    (truth, texts), (query, _) = fill(con, language, 100), ask(language)
    phrase = texts[7][3:6]
    scores = {key: s for key, s in bm25(phrase, texts).items() if has_phrase(texts[key], phrase)}
    expected = fused(query, scores, truth, 0.7)
    hits = con.search(query, mode="hybrid", keywords=f'"{" ".join(phrase)}"').fetchall()
    assert [hit.id for hit in hits] == list(expected)[:10] and hits[0].id in scores


def test_a_mean_that_all_vectors_share_does_not_leave_the_ranking_to_keywords(tmp_path):
    def top(shared):
        language = Language()
        say = language.say
        language.say = lambda ids: np.column_stack([say(ids), np.full(len(ids), shared)])
        with tachiomdb.connect(tmp_path / f"{shared}.tdb", vectors="float16") as con:
            fill(con, language, 200)
            asked = [ask(language) for _ in range(10)]
            keywords = [" ".join(words) for _, words in asked]
            found = con.search_many([q for q, _ in asked], mode="hybrid", keywords=keywords)
        return {(number, hit.id) for number, hits in enumerate(found) for hit in hits}

    assert len(top(0) & top(4)) >= 88


def test_a_text_serves_both_sides_and_may_have_nothing_for_either(path):
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        texts = ["call parse_args first", "parse the args, then parse them", "green tea"]
        con.insert_many(Document(number, text=text) for number, text in enumerate(texts))
        assert con.search("parse_args", mode="hybrid").fetchone().id == 0
        assert con.search("tea", mode="hybrid", keywords="args", keyword_weight=1).fetchone().id < 2
        assert con.search("?!", mode="hybrid").fetchall() == con.search("?!").fetchall()
        assert con.search("tea \ud83d", mode="hybrid").fetchone().id == 2
        assert con.search_many([" ", "tea"], 1, mode="hybrid")[0] == []
        (hit,) = con.search("", mode="hybrid", keywords="tea")
        assert (hit.id, hit.score, hit.mean_score) == (2, 0.7, 0)
