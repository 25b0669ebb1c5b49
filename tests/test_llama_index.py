import asyncio

import pytest
from oracle import WordEncoder

import tachiomdb

schema = pytest.importorskip("llama_index.core.schema")

from llama_index import core  # noqa: E402
from llama_index.core import vector_stores  # noqa: E402
from llama_index.core.llms import MockLLM  # noqa: E402

from tachiomdb.integrations.llama_index import TachiomRetriever, TachiomVectorStore  # noqa: E402


class MeanOfWords(core.MockEmbedding):
    def _get_text_embedding(self, text):
        return WordEncoder().encode_queries([text])[0].mean(axis=0).tolist()

    _get_query_embedding = _get_text_embedding


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setattr(core.Settings, "_llm", MockLLM())
    monkeypatch.setattr(core.Settings, "_embed_model", MeanOfWords(embed_dim=1))


def index_over(store):
    books = [
        {"year": 1990, "title": "Green Tea", "tags": ["hot", "leaf"], "doc_id": "mine"},
        {"year": 2000, "title": "Black tea", "tags": ["hot"]},
        {"year": 2010, "title": "", "tags": []},
        {"year": 2020},
    ]
    texts = ["green tea is steamed", "black tea is dried", "a walrus swims", "a zebra runs far"]
    documents = [
        core.Document(id_=str(n), text=text, metadata=book, excluded_embed_metadata_keys=[*book])
        for n, (text, book) in enumerate(zip(texts, books, strict=True))
    ]
    context = core.StorageContext.from_defaults(vector_store=store)
    return core.VectorStoreIndex.from_documents(documents, storage_context=context)


def sources(index, query="green tea", k=9, **options):
    found = index.as_retriever(similarity_top_k=k, **options).retrieve(query)
    return "".join(node.node.ref_doc_id for node in found)


def test_a_query_returns_the_right_node_whole(path):
    parent = {schema.NodeRelationship.SOURCE: schema.RelatedNodeInfo(node_id="book")}
    nodes = [
        schema.TextNode(text=text, metadata={"page": page}, relationships=parent)
        for page, text in enumerate(["green tea", "a walrus", "black tea"])
    ]
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        retriever = TachiomRetriever(con, similarity_top_k=1)
        retriever.add_nodes(nodes)
        con.insert("plain", text="a zebra")
        (found,) = retriever.retrieve("walrus")
        assert found.node == nodes[1] and found.score == pytest.approx(1, abs=0.01)
        assert asyncio.run(retriever.aretrieve("zebra"))[0].node_id == "plain"
        assert TachiomRetriever(con, where={"page": 2}).retrieve("green tea")[0].text == "black tea"
        assert [n.text for n in TachiomRetriever(con, mode="keyword").retrieve("zebras")] == [
            "a zebra"
        ]
        assert retriever.delete_ref_doc("book") == 3


def test_the_retriever_reads_what_llama_index_would_embed(path):
    with tachiomdb.connect(path, model=WordEncoder()) as con:
        retriever = TachiomRetriever(con, similarity_top_k=1)
        retriever.add_nodes(
            [
                core.Document(id_="a", text="it swims", metadata={"animal": "walrus"}),
                core.Document(id_="b", text="it runs", metadata={"animal": "zebra"}),
            ]
        )
        assert [(n.node_id, n.text) for n in retriever.retrieve("zebra")] == [("b", "it runs")]
        rewritten = schema.QueryBundle("zebra", custom_embedding_strs=["walrus", "it swims"])
        assert retriever.retrieve(rewritten)[0].node_id == "a"
        by_keywords = TachiomRetriever(con, mode="hybrid", keyword_weight=1)
        rewritten.query_str = "running"
        assert by_keywords.retrieve(rewritten)[0].node_id == "b"
        assert (retriever.delete_ref_doc("None"), retriever.delete_ref_doc("a")) == (0, 1)


@pytest.mark.parametrize("model", [None, WordEncoder()])
def test_an_index_is_built_asked_changed_and_persisted(tmp_path, model):
    index = index_over(store := TachiomVectorStore(model=model))
    assert "a walrus swims" in str(index.as_query_engine(similarity_top_k=1).query("walrus"))
    assert sources(index, "steaming", vector_store_query_mode="text_search") == "0"
    assert sources(index, "zebra", 1, vector_store_query_mode="hybrid", alpha=0.5) == "3"
    varied = {"vector_store_query_mode": "mmr", "vector_store_kwargs": {"mmr_threshold": 0.1}}
    assert sources(index, k=2) == "01" and sources(index, k=2, **varied) in ("02", "03")
    assert sorted(sources(index, doc_ids=["1", "2"])) == ["1", "2"]
    index.delete_ref_doc("0")
    index.insert(core.Document(id_="4", text="green tea again"))
    index.storage_context.persist(tmp_path / "storage")
    store.close()

    store = TachiomVectorStore.from_persist_dir(tmp_path / "storage", model=model)
    context = core.StorageContext.from_defaults(
        vector_store=store, persist_dir=tmp_path / "storage"
    )
    index = core.load_index_from_storage(context)
    assert sources(index, k=2) == "41"
    index.storage_context.persist(tmp_path / "storage")
    names = [node.node_id for node in store.get_nodes()][::-1]
    store.delete_nodes(names[:1])
    assert [node.node_id for node in store.get_nodes(names)] == names[1:]
    store.clear()
    assert sources(core.VectorStoreIndex.from_vector_store(store)) == ""
    store.close()


def test_it_ranks_and_filters_as_llama_indexs_own_store_does(path):
    ours, theirs = map(index_over, (TachiomVectorStore(path), vector_stores.SimpleVectorStore()))
    conditions = [
        *(("year", operator, 2000) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        *(("year", operator, [1990, 2020]) for operator in ("in", "nin")),
        *(("tags", operator, ["hot", "leaf"]) for operator in ("any", "all")),
        *(("title", operator, "tea") for operator in ("text_match", "text_match_insensitive")),
        *((key, "is_empty", None) for key in ("title", "tags", "year")),
        ("tags", "contains", "leaf"),
    ]
    each = [vector_stores.MetadataFilter(key=k, operator=o, value=v) for k, o, v in conditions]
    for listed in [[], *([one] for one in each), each[1:4:2], each[8:11]]:
        for condition in ("and", "or", "not"):
            filters = vector_stores.MetadataFilters(filters=listed, condition=condition)
            assert sources(ours, filters=filters) == sources(theirs, filters=filters), filters
    own_key = vector_stores.MetadataFilter(key="doc_id", value="mine")
    nested = [vector_stores.MetadataFilters(filters=[own_key]), each[2]]
    filters = vector_stores.MetadataFilters(filters=nested, condition="or")
    assert sorted(sources(ours, filters=filters)) == ["0", "2", "3"]
    later = {"where": {"year": {"$gt": 1990}}}
    assert sorted(sources(ours, filters=filters, vector_store_kwargs=later)) == ["2", "3"]
    assert sources(ours, doc_ids=["1"], vector_store_kwargs={"ids": []}) == ""
    ours.vector_store.close()
