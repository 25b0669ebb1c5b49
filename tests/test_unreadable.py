"""Words that a model cannot read match nothing."""

import numpy as np
import pytest
from oracle import WordEncoder

import tachiomdb
from tachiomdb import DataError, Document


class AsciiEncoder(WordEncoder):
    """It gives one token to every word that is not ASCII."""

    unknown_token_id = 1

    def tokenize(self, text, is_query):
        return [
            (token if text[start:end].isascii() else 1, start, end)
            for token, start, end in super().tokenize(text, is_query)
        ]


def test_they_are_left_out_of_documents_and_queries(path):
    text = "чай is tea, 茶 too"
    with tachiomdb.connect(path, model=AsciiEncoder()) as con:
        con.insert_many([Document("mixed", text=text), Document("none", text="кофе " * 100)])
        assert [len(con.get(name).vectors) for name in ("mixed", "none")] == [4, 1]
        assert abs(con.search("tea", ids="none").fetchone().score) < 0.02
        np.testing.assert_array_equal(con.encode_query("молоко tea"), con.encode_query("tea"))
        assert text[slice(*con.explain("вода too", "mixed")[-1].span)] == "too"


def test_stored_vectors_of_the_unknown_token_are_no_match(path):
    encoder = AsciiEncoder()
    with tachiomdb.connect(path, model=encoder) as con:
        (stored,) = encoder.encode_documents(["кофе"])
        assert stored.token_ids == [0, 1]
        con.insert("stored", stored.vectors, token_ids=stored.token_ids)
        con.insert("tea", text="tea")
        assert con.search("один два три tea").fetchone().id == "tea"


@pytest.mark.parametrize("query", ["чай", "чай, кофе.", " 茶 ?"])
def test_a_query_of_nothing_else_is_refused(path, query):
    with tachiomdb.connect(path, model=AsciiEncoder()) as con:
        with pytest.raises(DataError, match=r"cannot read any word of the query.*keyword"):
            con.search(query)
        with pytest.raises(DataError, match="cannot read any word of query 1"):
            con.search_many(["tea", query])


def test_a_hybrid_search_finds_them_by_keywords(path):
    with tachiomdb.connect(path, model=AsciiEncoder()) as con:
        con.insert_many(Document(text, text=text) for text in ("чай", "кофе", "hot", "hot milk"))
        assert [hit.id for hit in con.search("чай!", mode="hybrid")] == ["чай"]
        con.insert_many(Document(n, text=f"hot w{n}") for n in range(9))
        assert con.search("hot чай", mode="hybrid").fetchone().id == "чай"


def test_an_encoder_that_cannot_tell_reads_everything(path):
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        assert len(con.encode_query("чай")) == 2
