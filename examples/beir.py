"""Evaluate on a BEIR collection: a folder with corpus.jsonl, queries.jsonl and qrels/test.tsv.

    python examples/beir.py scifact.tdb scifact

It needs the text and eval extras.
"""

import csv
import json
import sys
from pathlib import Path

import ir_measures

import tachiomdb


def main(path: str, collection: str) -> None:
    folder = Path(collection)
    labels: dict[str, dict[str, int]] = {}
    with (folder / "qrels" / "test.tsv").open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            labels.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
    with (folder / "queries.jsonl").open(encoding="utf-8") as lines:
        texts = {query["_id"]: query["text"] for query in map(json.loads, lines)}

    with tachiomdb.connect(path, model=tachiomdb.DEFAULT_MODEL) as con:
        if failures := con.add(folder / "corpus.jsonl").failures:  # a second run skips it
            sys.exit(repr(failures))
        found = con.search_many([texts[query] for query in labels], k=100)

    run = {q: {hit.id: hit.score for hit in hits} for q, hits in zip(labels, found, strict=True)}
    for measure in (ir_measures.nDCG @ 10, ir_measures.R @ 100):
        print(measure, f"{measure.calc_aggregate(labels, run):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
