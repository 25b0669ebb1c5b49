import numpy as np
import pytest

import tachiomdb
from tachiomdb import DataError, Document, SearchSettings

GOOD = np.eye(4, dtype=np.float32)
LOOP = {}
LOOP["self"] = LOOP

BAD_VECTORS = [
    (GOOD * [[1], [np.nan], [1], [1]], "NaN in row 1"),
    (GOOD - np.float32([[0], [0], [np.inf], [0]]), "infinity in row 2"),
    (GOOD.astype(float) * 1e300, "largest value"),
    (GOOD * 1e-20, "largest value"),
    (np.ones((2, 5)), "dimension 5, but the database has 4"),
    (np.ones((1, 4097)), "dimension 4097"),
    (np.ones((2, 0)), "dimension 0"),
    (np.ones(4), r"shape \(4,\)"),
    (np.ones((2, 3, 4)), r"shape \(2, 3, 4\)"),
    (1.5, r"shape \(\)"),
    (np.ones((0, 4)), "no rows"),
    ([], "no rows"),
    (np.zeros((3, 4)), "no rows other than all-zero"),
    (np.broadcast_to(GOOD[0], (1 << 30, 4)), "the limit is 1048576"),
    ([[1, 2, 3, 4], [1]], "not a rectangular array"),
    (GOOD.astype(complex), "complex"),
    ([["a"] * 4], "not real numbers"),
    (None, "no vectors"),
]


@pytest.fixture(autouse=True)
def nothing_changes(con):
    con.insert("kept", GOOD)
    before = con.stats()
    yield
    assert con.stats() == before


@pytest.mark.parametrize(("vectors", "cause"), BAD_VECTORS)
def test_bad_vectors(con, vectors, cause):
    with pytest.raises(DataError, match=cause) as caught:
        con.upsert_many([Document("first", GOOD), Document("kept", vectors)])
    assert "'kept'" in str(caught.value)
    with pytest.raises(DataError, match=cause):
        con.search(vectors)
    with pytest.raises(DataError, match=cause):
        con.search_many([GOOD, vectors])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"token_ids": [1, 2, 3]}, r"4 vectors, but token ids of shape \(3,\)"),
        ({"token_ids": [1.5] * 4}, "not integers"),
        ({"token_ids": [1, 2, 3, -1]}, "outside 0"),
        ({"id": 1.0}, "an int or a UUID"),
        ({"id": True}, "an int or a UUID"),
        ({"id": None}, "an int or a UUID"),
        ({"id": b"a"}, "an int or a UUID"),
        ({"id": "\ud800"}, "not valid Unicode"),
        ({"id": "a" * 100_000}, "longer than"),
        ({"id": 1 << 100_000}, "longer than"),
        ({"text": b"bytes"}, "must be a str"),
        ({"text": "\ud800"}, "not valid Unicode"),
        ({"metadata": [1]}, "must be a mapping"),
        ({"metadata": {"a": [{1, 2}]}}, "holds a set"),
        ({"metadata": {"a": {(1, 2): 3}}}, "keys must be strings"),
        ({"metadata": LOOP}, "levels deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_fields(con, fields, cause):
    document = Document("a", GOOD)._replace(**fields)
    with pytest.raises(DataError, match=cause):
        con.insert_many([document])
    with pytest.raises(DataError, match=cause):
        tachiomdb.validate(document)


@pytest.mark.parametrize("docs", [None, [("a", GOOD)], Document("a", GOOD), {"a": GOOD}])
def test_things_that_are_not_documents(con, docs):
    for write in (con.insert_many, con.load):
        with pytest.raises(DataError, match=r"Document|needs an 'id'"):
            write(docs)


@pytest.mark.parametrize(
    "options",
    [
        *({"k": k} for k in (0, -1, 1.5, "10", None, True)),
        *({"effort": effort} for effort in (0, -1, np.nan, np.inf, "high")),
        {"ids": [1.5]},
        {"ids": bytearray(1)},
        {"exact": "no"},
        {"settings": {"alpha": 1}},
        {"settings": SearchSettings(k_centroids=0)},
        {"settings": SearchSettings(alpha=2)},
    ],
)
def test_bad_search_options(con, options):
    with pytest.raises(DataError, match="must be"):
        con.search(GOOD, **options)


def test_progress_must_be_callable(con):
    with pytest.raises(DataError, match="progress must be"):
        con.load([Document("a", GOOD)], progress=True)


@pytest.mark.parametrize("options", [{"vectors": "int4"}, {"maintenance": "no"}, {"timeout": -1}])
def test_bad_connection_options(tmp_path, options):
    with pytest.raises(DataError, match=f"{next(iter(options))} must be"):
        tachiomdb.connect(tmp_path / "other.tdb", **options)
    assert not list(tmp_path.glob("other*"))
