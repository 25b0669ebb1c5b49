"""Words as people type them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tachiomdb
from tachiomdb import DataError, Document, ProgrammingError
from tachiomdb.words.analyser import SEQUENCE, analyser_for
from tachiomdb.words.splitting import unwrapped
from tachiomdb.words.vocabulary import Vocabulary

ONE = np.ones((1, 4))


def store(con, *texts):
    con.insert_many(Document(text, ONE, text=text) for text in texts)


def found(con, query):
    return [hit.id for hit in con.search(query, mode="keyword")]


def mentioning(con, words):
    return [document.id for document in con.scan({"$text": words})]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Running dogs", "RUNS"),
        ("the dog's bowl", "dogs"),
        ("naïve café", "NAIVE"),
        ("naive cafe", "cafe\N{COMBINING ACUTE ACCENT}"),
        ("ﬂight oﬃce", "office"),
        ("Straße", "STRASSE"),
        ("Łódź, Œuvre", "lodz"),
        ("İstanbul", "istanbul"),
        ("ΟΔΥΣΣΕΎΣ", "οδυσσευς"),
        ("ёжик", "ЕЖИК"),
        ("hy\N{SOFT HYPHEN}phen", "hyphen"),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER Z}oo", "zoo"),
        ("我们在北京大学学习", "北京"),
        ("我有一只猫", "猫"),
        ("我用Python写程序", "python"),
        ("東京タワーへ行きます", "ﾀﾜｰ"),
        ("ภาษาไทยง่ายมาก", "ไทย"),
        ("한국어를 배웁니다", "한국어"),
        ("यह हिन्दी है", "हिन्दी"),
        ("raises ERR_HTTP2_STREAM.", "err_http2_stream"),
        ("raises ERR_HTTP2_STREAM.", "http2"),
        ("since v18.2.0,", "18.2.0"),
        ("util.parseArgs()", "parseargs"),
        ("util.parseArgs()", "args"),
        ("parse the args", "parseArgs"),
        ("XMLHttpRequest", "http"),
        ("DEP0005", "0005"),
        ("iPhone15", "iphone"),
        ("getXMLId", "id"),
        ("我在北\r\n京", "北京"),
        ("\N{KANGXI RADICAL SUN}本", "日本"),
        ("see src/main.py", "main"),
    ],
)
def test_a_word_is_found_as_people_type_it(con, text, query):
    store(con, text, "something else", "東京の大学", "ง่าย", "हिन्दू")
    assert found(con, query) == [text]


@pytest.mark.parametrize(
    ("query", "right", "near"),
    [
        ("ERR_HTTP2_STREAM", "errors.ERR_HTTP2_STREAM", "ERR_HTTP2_STREAM_CANCEL"),
        ("v18.2.0", "v18.2.0", "v18.0.2"),
        ("18.2.0", "node-v18.2.0-linux", "18 2 0"),
        ("getFile", "getFile", "getFiles"),
        ("sys.path", "sys.path", "sys.path_hooks"),
        ("src/main.py", "C:\\x\\src\\main.py", "main/src.py"),
        ("C++", "C++", "C"),
    ],
)
def test_an_identifier_is_found_whole_before_its_parts(con, query, right, near):
    store(con, near, longer := f"{right} among several more words", "other", "texts")
    assert found(con, query) == [longer, near]


def test_stop_words_count_only_by_themselves_or_in_a_phrase(con):
    store(con, "the zebra", "the horse", "to be or not to be", "be not or to")
    assert found(con, "what is the zebra?") == ["the zebra"]
    assert found(con, "THE") == ["the zebra", "the horse"]
    assert found(con, '"to be" hamlet') == ["to be or not to be"]
    assert found(con, '"to be or not"') == ["to be or not to be"]


def test_quotes_make_a_phrase_and_nothing_else_is_syntax(con):
    store(con, "red hot pepper", "hot red pepper", 'a 5" red nail, 7" hot')
    assert found(con, '"Red, hot" nail') == found(con, "“red hot”") == ["red hot pepper"]
    assert found(con, '"red hot" "hot red"') == []
    everything = found(con, "red hot")
    for query in (
        'red "hot',
        "red AND hot",
        "red* -hot",
        "(red: hot)",
        '"" red hot',
        "red\0hot\ud83d",
    ):
        assert found(con, query) == everything
    assert len(found(con, '5" pepper 7"')) == 3
    assert found(con, "") == found(con, '* ? "') == []


def test_the_text_filter_needs_every_word_and_keeps_identifiers_in_order(con):
    store(con, "in /x/src/main.py", "src py main", "北京大学", "大学在北京", "北。京", "C#", "C++")
    assert mentioning(con, "c++") == found(con, '"C++"') == ["C++"]
    assert mentioning(con, "北京") == ["北京大学", "大学在北京"]
    assert mentioning(con, "main src") == ["in /x/src/main.py", "src py main"]
    assert mentioning(con, "src/main.py") == ["in /x/src/main.py"]
    assert mentioning(con, "北京大学") == ["北京大学"]
    assert mentioning(con, "main absent") == []
    assert con.delete(where={"$text": " ? "}) == 0
    with pytest.raises(DataError, match=r"where\['\$text'\] must be a str"):
        con.count({"$text": ["main"]})


def test_matches_are_highlighted_where_the_text_has_them(con):
    text = "The ﬂights of util.parseArgs, to be sure. 在北京大学"
    spans = con.highlight('flight the args "to be" 北京大', text)
    assert [text[start:end] for start, end in spans] == ["ﬂights", "Args", "to be", "北京大"]


@pytest.mark.parametrize("query", ["informações", "informação", "INFORMACAO"])
def test_a_word_is_stemmed_with_its_accents_and_found_without(path, query):
    with tachiomdb.connect(path, language="portuguese") as con:
        store(con, "a informação", "o cão")
        assert found(con, query) == ["a informação"]


def test_a_collection_records_its_language(path):
    with tachiomdb.connect(path) as con:
        con.load([Document(1, ONE, text="die Häuser")])
        assert found(con, "Haus") == [] and con.stats().language == "english"
    with tachiomdb.connect(path, language="german", maintenance="manual") as con:
        assert found(con, "Haus") == [1] and con.stats().due == ("index",)
        assert con.collection("other", language="none").stats().language == "none"
    with tachiomdb.connect(path) as con:
        con.maintain()
        assert found(con, "Haus") == [1] and con.stats().due == ()
    with pytest.raises(ProgrammingError, match="language is german, not french"):
        tachiomdb.connect(path, language="french")
    with pytest.raises(DataError, match="'swedish'"):
        tachiomdb.connect(path, language="klingon")
    tachiomdb.compact(path, language="none")
    with tachiomdb.connect(path, language="none") as con:
        assert (found(con, "Haus"), found(con, "hauser")) == ([], [1])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.text(st.sampled_from("aBc1 _-./+#'(é\u0301京ー\u00a0\u200d") | st.characters(), max_size=20)
)
def test_the_short_cuts_of_indexing_give_the_terms_of_the_whole_text(text):
    vocabulary = Vocabulary(analyser := analyser_for(None))
    entries = np.frombuffer(vocabulary.entries([text]), np.uint64).tolist()
    terms = [
        (term.key, term.kind in SEQUENCE) for run in analyser.runs(unwrapped(text)) for term in run
    ]
    assert [(entry >> 1, entry & 1) for entry in entries] == terms
