"""Documents and queries as text."""

import numpy as np
import pytest
from oracle import WordEncoder

import tachiomdb
from tachiomdb import DataError, Document, ProgrammingError

FILLER = " ".join(f"Filler number {number}, and more." for number in range(200))


def test_the_end_of_a_long_text_is_found_and_explained(path):
    pytest.importorskip("semantic_text_splitter")
    text = f"{FILLER} Süß, the zebra sleeps."
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        con.insert("long", text=text)
        con.insert("short", text="The horse sleeps.")
        query = "one two three four five six seven eight nine ten zebra sleeps"
        hit = con.search(query).fetchone()
        explained = con.explain(query, "long")
    assert hit.id == "long" and sum(m.score for m in explained) == pytest.approx(hit.score)
    assert [text[slice(*match.span)] for match in explained[-2:]] == ["zebra", "sleeps"]
    assert explained[0].span is None


def test_batches_equal_one_by_one_and_keep_their_order(path):
    pytest.importorskip("semantic_text_splitter")
    shared = {}

    def documents():
        for number in range(300):
            shared["n"] = number
            vectors = np.ones((1, 48)) if number % 150 == 7 else None
            yield Document(number, vectors, text=FILLER[: 30 * (number % 11) + 6], metadata=shared)

    with tachiomdb.connect(path, model=WordEncoder()) as con:
        assert con.load(documents()) == 300
        assert [(d.id, d.metadata["n"]) for d in con.scan()] == [(n, n) for n in range(300)]
        for document in documents():
            (alone,), stored = con.encode([document]), con.get(document.id)
            np.testing.assert_allclose(stored.vectors, alone.vectors, atol=0.005)
            np.testing.assert_array_equal(stored.token_ids, alone.token_ids)
        asked = ["filler", np.ones((1, 48)), "number 3"]
        assert con.search_many(asked) == [con.search(query).fetchall() for query in asked]


def test_encoding_holds_no_write_lock(path):
    class Meddling(WordEncoder):
        def encode_documents(self, texts):
            with tachiomdb.connect(path, timeout=0) as other:
                other.upsert("other", np.ones((1, 48)))
            return super().encode_documents(texts)

    with tachiomdb.connect(path, model=Meddling()) as con:
        con.delete("other")
        con.insert("a", text="words")
        assert len(con) == 2


def test_a_model_is_recorded_and_loaded_only_for_text(path, words):
    with tachiomdb.connect(path, model="first") as con:
        con.insert("a", text="an apple")
    words.loads = 0
    with tachiomdb.connect(path, model="first") as con:
        assert con.stats().model == "first" and con.search(np.ones((1, 48))).rowcount == 1
    assert words.loads == 0
    with tachiomdb.connect(path, readonly=True) as con:
        assert con.search("apple").fetchone().score == pytest.approx(2, abs=0.02)
    for other in ("second", WordEncoder()):
        with pytest.raises(ProgrammingError, match="made with the model 'first'"):
            tachiomdb.connect(path, model=other)


def test_explaining_vectors_loads_no_model(path, words):
    with tachiomdb.connect(path, model="first") as con:
        con.insert("a", text="an apple")
        query = con.encode_query("apple")
    words.loads = 0
    with tachiomdb.connect(path) as con:
        without = con.explain(query, "a")
        assert [match.span for match in without] == [None, None] and words.loads == 0
        spanned = con.explain("apple", "a")
        assert spanned == [without[0], without[1]._replace(span=(3, 8))] and words.loads == 1
        assert con.explain(query, "a") == spanned


def test_an_encoder_object_is_asked_for_by_name(path):
    tachiomdb.connect(path, model=WordEncoder()).close()
    with tachiomdb.connect(path) as con, pytest.raises(ProgrammingError, match="encoder 'words'"):
        con.add(path.parent)


def test_a_model_of_another_dimension_is_not_recorded(con, path):
    con.insert("a", np.eye(4))
    with pytest.raises(ProgrammingError, match="dimension 48, but the database has 4"):
        tachiomdb.connect(path, model=WordEncoder())
    assert con.stats().model is None


def test_the_smallest_encoder_has_two_methods(path):
    class Lengths:
        def encode_documents(self, texts):
            return [[[len(text), 1.0]] for text in texts]

        encode_queries = encode_documents

    with tachiomdb.connect(path, model=Lengths()) as con:
        con.insert_many([Document(1, text="a"), Document(2, text="abc")])
        assert [hit.id for hit in con.search("ab")] == [2, 1]
        with pytest.raises(DataError, match="empty"):
            con.search(" ")
        with pytest.raises(DataError, match="document 3 has no vectors"):
            con.insert(3)


def test_the_real_model(path, capfd):
    pytest.importorskip("onnxruntime")
    ending = "Zebras sleep standing up, because lions hunt at night."
    texts = {"long": f"{FILLER[:1200]} {ending}", "tea": "Green tea is steamed.", "dots": "..."}
    texts["as long as tea"] = "Black tea is dried."
    with tachiomdb.connect(path, model=tachiomdb.DEFAULT_MODEL) as con:
        together = con.encode(Document(key, text=text) for key, text in texts.items())
        for document in together:
            (alone,) = con.encode([Document(document.id, text=document.text)])
            np.testing.assert_allclose(document.vectors, alone.vectors, atol=1e-3)
            assert document.token_ids.tolist() == alone.token_ids.tolist()
        assert together[1].token_ids.tolist() == [101, 2, 2665, 5572, 2003, 21734, 102]
        con.insert_many(together)
    with tachiomdb.connect(path, readonly=True) as con:
        assert con.search("how do zebras sleep?").fetchone().id == "long"
        spans = [match.span for match in con.explain("how do zebras sleep?", "long")]
        assert {"Zebra", "sleep"} <= {texts["long"][slice(*span)] for span in spans if span}
    assert capfd.readouterr() == ("", "")


def test_the_real_model_gives_unreadable_texts_low_scores(path):
    pytest.importorskip("onnxruntime")
    with tachiomdb.connect(path, model=tachiomdb.DEFAULT_MODEL) as con:
        con.insert_many([Document("unread", text="猫喜欢睡觉" * 60), Document("tea", text="Tea.")])
        for query in ("tea 绿茶", "股票价格 2024", "..."):
            assert con.search(query, ids="unread").fetchone().mean_score < 0.02
        with pytest.raises(DataError, match="cannot read any word"):
            con.search("股票价格。")


def test_the_real_model_is_the_same_in_both_runtimes(path, tmp_path, monkeypatch):
    library = pytest.importorskip("sentence_transformers")
    text, query = "Zebras sleep standing up, since lions hunt at night.", "how do zebras sleep?"
    with tachiomdb.connect(path, model=tachiomdb.DEFAULT_MODEL) as light:
        monkeypatch.setenv("TACHIOMDB_RUNTIME", "torch")  # in bfloat16, if the processor has it
        with tachiomdb.connect(
            other := tmp_path / "torch.tdb", model=tachiomdb.DEFAULT_MODEL
        ) as con:
            con.insert("a", text=text)
            with tachiomdb.connect(path) as by_torch:
                by_torch.insert("a", text=text)
        monkeypatch.delenv("TACHIOMDB_RUNTIME")
        with tachiomdb.connect(other) as by_light:
            by_light.insert("tea", text="Green tea is steamed.")
            assert [hit.id for hit in by_light.search(query)] == ["a", "tea"]
        asked = light.encode_query(query)
        (document,) = light.encode([Document("a", text=text)])

    loaded = library.MultiVectorEncoder(tachiomdb.DEFAULT_MODEL)  # in float32
    with tachiomdb.connect(path, model=loaded) as con:
        (exact,) = con.encode([Document("a", text=text)])
        assert exact.token_ids.tolist() == document.token_ids.tolist()
        assert 0.995 < (exact.vectors * document.vectors).sum(axis=1).min() < 0.99999  # 8 bits
        assert (con.encode_query(query) * asked).sum(axis=1).min() > 0.99999
        assert con.stats().model == tachiomdb.DEFAULT_MODEL
    word = loaded.tokenizer.convert_tokens_to_ids("water")
    next(p for n, p in loaded.named_parameters() if "word_embeddings" in n).data[word] *= -1
    with pytest.raises(ProgrammingError, match="encodes documents differently"):
        tachiomdb.connect(path, model=loaded)
