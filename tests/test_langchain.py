import pytest
from oracle import WordEncoder

from tachiomdb import DataError, ProgrammingError

standard = pytest.importorskip("langchain_tests.integration_tests")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import DeterministicFakeEmbedding  # noqa: E402
from langchain_core.vectorstores import InMemoryVectorStore  # noqa: E402

from tachiomdb.integrations.langchain import TachiomVectorStore  # noqa: E402


class TestStandardSuite(standard.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, path):
        store = TachiomVectorStore(path, self.get_embeddings())
        yield store
        store.close()


def test_late_interaction_with_filters_and_thresholds(path):
    texts, owners = ["green tea", "black tea", "a walrus"], [{"by": n} for n in (1, 2, 2)]
    store = TachiomVectorStore.from_texts(texts, WordEncoder(), owners, path=path)
    assert store.similarity_search("green tea", 1, filter={"by": 2})[0].page_content == "black tea"
    options = {
        "search_type": "similarity_score_threshold",
        "search_kwargs": {"score_threshold": 0.9},
    }
    assert [d.page_content for d in store.as_retriever(**options).invoke("walrus")] == ["a walrus"]
    with pytest.raises(DataError):
        store.delete()
    assert store.delete(filter={"by": 2}) and len(store.connection) == 1
    store.close()


def test_an_integer_id_is_reached_by_its_digits(path):
    store = TachiomVectorStore(path, WordEncoder())
    store.connection.insert(7, text="tea")
    (found,) = store.similarity_search("tea")
    assert store.get_by_ids([found.id]) == [found]
    store.add_texts(["coffee"], ids=[found.id])
    assert [d.text for d in store.connection.scan()] == ["coffee"]
    assert store.delete([found.id]) and len(store.connection) == 0
    store.close()


def test_other_embeddings_of_the_same_size_are_refused(path):
    class Other(DeterministicFakeEmbedding):
        def embed_query(self, text):
            return super().embed_query(text)[::-1]

    TachiomVectorStore.from_texts(["tea"], DeterministicFakeEmbedding(size=8), path=path).close()
    with pytest.raises(ProgrammingError, match="encodes queries differently"):
        TachiomVectorStore(path, Other(size=8))
    store = TachiomVectorStore(path, DeterministicFakeEmbedding(size=8))
    assert store.similarity_search("tea")[0].page_content == "tea"
    store.close()


def test_a_retriever_takes_a_mode(path):
    store = TachiomVectorStore.from_texts(["brewing teas", "a walrus"], WordEncoder(), path=path)
    for mode, count in (("keyword", 1), ("hybrid", 2)):
        found = store.as_retriever(search_kwargs={"mode": mode}).invoke("brewed tea")
        assert found[0].page_content == "brewing teas" and len(found) == count
    assert (
        store.similarity_search("tea", 1, filter={"$text": "walrus"})[0].page_content == "a walrus"
    )
    store.close()


@pytest.mark.parametrize(
    "make",
    [
        lambda embeddings, folder: TachiomVectorStore(embeddings),
        lambda embeddings, folder: TachiomVectorStore(embedding=embeddings),
        lambda embeddings, folder: TachiomVectorStore.from_documents([], embeddings),
        lambda embeddings, folder: TachiomVectorStore(
            collection_name="example", embedding_function=embeddings, persist_directory=folder
        ),
    ],
)
async def test_it_answers_as_langchains_own_store_does(tmp_path, make):
    embeddings = DeterministicFakeEmbedding(size=64)
    vector = embeddings.embed_query("a question")

    async def answers(store):
        store.add_documents([Document(f"t{n}", id=str(n), metadata={"n": n}) for n in range(12)])
        store.delete(ids=["3"], unknown=True)
        varied = store.as_retriever(search_type="mmr", search_kwargs={"k": 5, "fetch_k": 9})
        found = [
            store.similarity_search("t1"),
            await store.asimilarity_search("t2", k=2),
            store.similarity_search("t1", filter=lambda document: document.metadata["n"] > 6),
            store.similarity_search_by_vector(vector),
            store.max_marginal_relevance_search_by_vector(vector, 3, lambda_mult=0.2),
            *varied.batch(["one", "two"]),
            await varied.ainvoke("three"),
        ]
        return found, [score for _, score in store.similarity_search_with_score("t1")]

    found, scores = await answers(store := make(embeddings, tmp_path / "new"))
    expected, expected_scores = await answers(InMemoryVectorStore(embeddings))
    assert found == expected and scores == pytest.approx(expected_scores, abs=1e-3)
    store.close()


def test_varied_hits_of_many_tokens_leave_out_a_near_copy():
    texts = ["green tea leaves", "green tea leaves too", "green tea or a walrus", "zebra"]
    store = TachiomVectorStore.from_texts(texts, WordEncoder(), ids=list("abcd"))
    found = store.max_marginal_relevance_search("green tea leaves", 2, 3, lambda_mult=0.3)
    assert {found[0].id} < {"a", "b"} and found[1].id == "c"
    query = store.connection.encode_query("zebra")
    assert store.similarity_search_by_vector(query, 1)[0].id == "d"
    assert (
        len(store.similarity_search_with_score_by_vector(query, score_threshold=0.9, fetch_k=9))
        == 1
    )
    with pytest.raises(DataError, match="does not know 'where_document'"):
        store.delete(where={"$text": "tea"}, where_document={"$contains": "walrus"})
    assert store.delete(["c", "d"], where={"$text": "zebra"}) and len(store.connection) == 3
    store.close()
