import asyncio

import pytest
from oracle import WordEncoder

import tachiomdb

schema = pytest.importorskip("llama_index.core.schema")

from tachiomdb.integrations.llama_index import TachiomRetriever  # noqa: E402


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
