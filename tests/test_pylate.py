"""PyLate pins another sentence-transformers, so .ci/run runs this file by itself."""

import numpy as np
import pytest
from oracle import Language

pytest.importorskip("pylate")

import torch
from pylate import rank, retrieve

from tachiomdb.integrations.pylate import TachiomDBIndex


@pytest.mark.parametrize("subset", ["none", "shared", "own"])
def test_retrieval_agrees_with_the_exact_reranker(tmp_path, subset):
    language = Language(128)
    documents, queries = language.documents(1500), [language.query(16) for _ in range(40)]
    ids, vectors = [str(d.id) for d in documents], [d.vectors for d in documents]
    index = TachiomDBIndex(tmp_path)
    index.add_documents(ids, vectors, documents_token_ids=[d.token_ids for d in documents])
    own = [ids[number % 3 :: 3] for number in range(40)]
    allowed = {"none": [ids] * 40, "shared": [ids[100:]] * 40, "own": own}[subset]
    given = {"none": None, "shared": [*ids[100:], "unknown"], "own": own}[subset]
    found = retrieve.ColBERT(index).retrieve(queries, k=10, subset=given)
    exact = rank.rerank(allowed, queries, [[vectors[int(n)] for n in names] for names in allowed])
    shared = [
        {h["id"] for h in a} & {h["id"] for h in b[:10]} for a, b in zip(found, exact, strict=True)
    ]
    assert index.connection.stats().centroids and np.mean(list(map(len, shared))) / 10 >= 0.98
    index.connection.close()


def test_the_forms_that_pylate_passes(tmp_path):
    eye, index = torch.eye(4), TachiomDBIndex(tmp_path)
    padded = {"token_embeddings": [eye], "input_ids": [torch.arange(4)], "masks": [eye[1] == 0]}
    index.add_documents("a", eye[1:2]).add_documents(["b"], padded, batch_size=8)
    assert index.connection.get("b").token_ids.tolist() == [0, 2, 3]
    for queries in (eye[1:2], eye[None, 1:2], [eye[None, 1:2].numpy()]):
        assert index(queries, k=1) == [[{"id": "a", "score": pytest.approx(1)}]]
    index.update_documents(["a"], [eye[:2]]).remove_documents(["b"])
    np.testing.assert_allclose(index.get_documents_embeddings([["a"]]), [[eye[:2]]], atol=1e-6)
    index.connection.close()


def test_the_output_for_a_single_text(tmp_path):
    eye, index = torch.eye(4), TachiomDBIndex(tmp_path)
    single = {"token_embeddings": eye, "input_ids": torch.arange(4), "masks": eye[1] == 0}
    index.add_documents("a", single).add_documents(["b"], eye[1:2], documents_token_ids=[9])
    assert [index.connection.get(name).token_ids.tolist() for name in "ab"] == [[0, 2, 3], [9]]
    assert index(single, k=1) == [[{"id": "a", "score": pytest.approx(3)}]]
    index.connection.close()


def test_override_starts_afresh_while_the_old_index_is_open(tmp_path):
    old = TachiomDBIndex(tmp_path).add_documents("a", np.eye(4))
    new = TachiomDBIndex(tmp_path, override=True).add_documents("b", np.eye(6))
    assert [hit["id"] for hit in new(np.eye(6))[0]] == ["b"]
    old.connection.close()
    new.connection.close()


def test_keywords_are_matched_in_the_texts(tmp_path):
    eye, index = np.eye(2), TachiomDBIndex(tmp_path)
    index.add_documents(["a", "b"], [eye[:1], eye[1:]], documents_texts=["ox", "elk"])
    (hits,) = index([eye[:1]], mode="hybrid", keywords=["elk"], keyword_weight=0.9)
    assert [hit["id"] for hit in hits] == ["b", "a"]
    index.connection.close()
