"""Tables in and out: pandas, Polars, Arrow and Hugging Face datasets."""

import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_sharded import Direct

import tachiomdb
from tachiomdb import DataError, Document, OperationalError, ProgrammingError

pa, pd, pl, datasets = map(pytest.importorskip, ["pyarrow", "pandas", "polars", "datasets"])
pq = pytest.importorskip("pyarrow.parquet")

ONE = [[1.0, 2.0]]


@pytest.fixture
def documents(language):
    def metadata(n):
        known = {"tags": ["a", "b"][: n % 3], "day": date(2020, 1, 1 + n), "inner": {"n": n}}
        unknown = {"when": datetime(2020, 1, 2, n), "share": n / 4, "note": "é"}
        return known | (unknown if n % 4 else dict.fromkeys(unknown))

    made = [language.document(f"d{n}", 3 + n) for n in range(20)]
    return [
        Document(d.id, d.vectors.astype(np.float32), d.token_ids, "é" * n or None, metadata(n))
        for n, d in enumerate(made)
    ]


def as_rows(documents):
    return [dict(zip(Document._fields[:4], d, strict=False)) | d.metadata for d in documents]


def as_arrow(documents):
    return pa.Table.from_pylist([r | {"vectors": list(r["vectors"])} for r in as_rows(documents)])


def through_parquet(table, read=pq.read_table, **options):
    pq.write_table(table, written := pa.BufferOutputStream(), row_group_size=7)
    return read(pa.BufferReader(written.getvalue()), **options)


def stored(docs):
    with tachiomdb.connect(":memory:", vectors="float16") as con:
        con.load(docs)
        return list(map(tuple, con.scan(vectors=True)))


FORMS = {
    "dicts": as_rows,
    "capitals": lambda d: as_arrow(d).rename_columns({"id": "ID", "text": "Text"}),
    "columns": lambda d: as_arrow(d).to_pydict(),
    "arrow": as_arrow,
    "arrow slice": lambda d: as_arrow(d[-3:] + d).slice(3),
    "batches": lambda d: as_arrow(d).to_batches(6),
    "reader": lambda d: as_arrow(d).to_reader(6),
    "pandas": lambda d: pd.DataFrame(as_rows(d)),
    "pandas by id": lambda d: pd.DataFrame(as_rows(d)).set_index("id"),
    "pandas from parquet": lambda d: through_parquet(as_arrow(d), pd.read_parquet),
    "pandas on arrow": lambda d: through_parquet(
        as_arrow(d), pd.read_parquet, dtype_backend="pyarrow"
    ),
    "saved index": lambda d: pa.Table.from_pandas(as_arrow(d).to_pandas(), preserve_index=True),
    "polars objects": lambda d: pl.from_arrow(as_arrow(d)).with_columns(
        pl.Series("vectors", [own.vectors for own in d], pl.Object)
    ),
    "transformed dataset": lambda d: datasets.Dataset.from_dict({"n": range(20)}).with_transform(
        lambda batch: as_arrow([d[n] for n in batch["n"]]).to_pydict()
    ),
    "narrowed dataset": lambda d: datasets.Dataset(
        as_arrow(d).append_column("no", [[0] * 20])
    ).with_format(None, columns=as_arrow(d).column_names),
    "polars": lambda d: pl.from_arrow(as_arrow(d)),
    "dataset": lambda d: datasets.Dataset(as_arrow(d)),
    "reordered dataset": lambda d: datasets.Dataset(as_arrow(d[::-1])).select(range(19, -1, -1)),
    "streamed dataset": lambda d: datasets.Dataset(as_arrow(d)).to_iterable_dataset(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_loads_as_its_documents_do(documents, form):
    np.testing.assert_equal(stored(FORMS[form](documents)), stored(documents))


def test_vectors_of_one_shape_in_each_librarys_own_type():
    vectors, ids = np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float32), range(5)
    features = {"id": datasets.Value("int64"), "vectors": datasets.Array2D((None, 4), "float32")}
    columns = {"id": list(ids), "vectors": vectors}
    for table in (
        pa.table(columns | {"vectors": pa.FixedShapeTensorArray.from_numpy_ndarray(vectors)}),
        pl.DataFrame(columns),
        datasets.Dataset.from_dict(columns, datasets.Features(features)),
        columns,
    ):
        np.testing.assert_equal(stored(table), stored(map(Document, ids, vectors)))


@pytest.mark.parametrize("is_sharded", [False, True])
def test_documents_come_back_as_the_table_that_they_came_in(documents, tmp_path, is_sharded):
    opened = (
        Direct(tmp_path / "s", 2).connect
        if is_sharded
        else lambda **o: tachiomdb.connect(":memory:", **o)
    )
    with opened(vectors="float16") as con:
        assert con.scan().to_arrow().num_rows == 0
        con.insert_many(given := as_arrow(documents))
        table = con.scan().to_arrow()
        for back in (table, through_parquet(table), table.to_pandas(), pl.from_arrow(table)):
            np.testing.assert_equal(stored(back), stored(con.scan(vectors=True)))
        by_id = [t.drop_columns("vectors").sort_by("id").to_pylist() for t in (table, given)]
        assert by_id[0] == by_id[1]

        cursor = con.scan()
        first, rest = cursor.fetchone(), cursor.to_arrow(vectors=False)
        assert [first.id, *rest["id"].to_pylist()] == table["id"].to_pylist()
        assert "vectors" not in rest.column_names and cursor.fetchone() is None

        hits = con.search(documents[5].vectors, 3).fetchall()
        rows = [hit._asdict() | hit.metadata for hit in hits]
        expected = [{k: value for k, value in row.items() if k != "metadata"} for row in rows]
        assert con.search(documents[5].vectors, 3).to_arrow().to_pylist() == expected


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70) | st.integers(0, 3),
    st.floats(allow_nan=False),
    st.text(max_size=3),
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(datetime(1, 1, 2), timezones=st.sampled_from([None, UTC])),
    st.decimals(allow_nan=False, places=2) | st.just(Decimal("1e3")),
)
KEYS = st.sampled_from(
    ["a", "b", "id", "Text", "vectors", "metadata", "$date", "", "\0", "__index_level_0__"]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(KEYS, inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=3))
def test_any_metadata_comes_back(each):
    with tachiomdb.connect(":memory:", maintenance="manual") as con:
        con.insert_many(
            Document(n, ONE, metadata=m or None)
            for n, m in zip([1, "1", 2**64], each, strict=False)
        )
        back = stored(through_parquet(con.scan().to_arrow()))
        assert [(d[0], d[4]) for d in back] == [(d.id, d.metadata) for d in con.scan()]


def test_columns_of_uuids_decimals_and_json(con):
    name = uuid.uuid4()
    columns = {"id": pa.array([name.bytes], pa.uuid()), "vectors": [ONE], "metadata": ['{"a": 1}']}
    con.upsert_many(pa.table(columns | {"price": [Decimal("1.10")]}))
    assert con.get(name).metadata == {"a": 1, "price": Decimal("1.10")}


def test_text_in_a_table_is_encoded(words):
    with tachiomdb.connect(":memory:", model=words) as con:
        con.load(pd.DataFrame({"id": [1, 2], "text": ["green tea", "black coffee"]}))
        assert con.search("coffee", 1).fetchone().id == 2


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pd.DataFrame({"key": [1], "vectors": [ONE]}), "needs an 'id'.*'key', 'vectors'"),
        (lambda: [{"Id": 1, "ID": 2}], "could each be the id"),
        (lambda: pa.table([[1], [2]], ["id", "id"]), "two columns named 'id'"),
        (lambda: pd.DataFrame([[1, 2]], columns=["id", "id"]), "two columns named 'id'"),
        (lambda: {"id": 1, "vectors": ONE}, "put a single document in a list"),
        (lambda: {"id": [1, 2], "vectors": [ONE]}, "lists of one length"),
        (lambda: {"train": pa.table({"id": [1]})}, r"pick one of \['train'\]"),
        (lambda: [{"id": 1, "vectors": ONE, "metadata": {"a": 1}, "a": 2}], "also a column"),
        (lambda: [{"id": 1, "vectors": ONE, "metadata": "a"}], "not JSON"),
        (lambda: pa.table({"id": [1, None], "vectors": [ONE, ONE]}), "an id must be"),
        (lambda: pa.table({"id": [1, 2], "vectors": [ONE, None]}), "document 2 has no vectors"),
        (lambda: pa.table({"id": [1, 2], "vectors": [ONE, []]}), "document 2 has no rows"),
        (lambda: pa.table({"id": [1, 2], "vectors": [ONE, [*ONE, [1.0]]]}), "2 are not a rect"),
        (lambda: pa.table({"id": [1, 2], "vectors": [ONE, [[1.0, None]]]}), "2 has vectors of"),
        (lambda: pa.table({"id": [1], "vectors": [[[]]]}), "document 1"),
        (lambda: pa.table({"id": [1], "vectors": ONE}), r"not \[tokens, dim\]"),
        (lambda: pa.chunked_array([[1]]), "cannot read the ChunkedArray as a table"),
        (lambda: pd.DataFrame({"id": [1], "text": ["a"]}).to_dict(), "lists of one length"),
        (lambda: "table.parquet", "or a table, not a str"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(con, make, message):
    with pytest.raises(DataError, match=message):
        con.insert_many(make())
    assert len(con) == 0


def test_a_stream_in_and_out_holds_little(con):
    block, held = np.ones((50, 100, 128), np.float32), []

    def batches():
        for first in range(0, 2500, 50):  # 128 MB
            vectors = pa.FixedShapeTensorArray.from_numpy_ndarray(block + first)
            held.append(tracemalloc.get_traced_memory()[0])
            yield pa.record_batch({"id": range(first, first + 50), "vectors": vectors})

    tracemalloc.start()
    try:
        reader = pa.RecordBatchReader.from_batches(next(batches()).schema, batches())
        assert con.load(reader, index=False) == 2500
        held += [tracemalloc.get_traced_memory()[0] for _ in con.scan().to_arrow_reader()]
    finally:
        tracemalloc.stop()
    assert len(held) > 55 and max(held) < 60e6


def test_metadata_that_changes_under_a_stream_is_reported(con):
    con.insert(1, ONE, metadata={"a": 1})
    reader = con.scan().to_arrow_reader()
    con.update(1, metadata={"a": 1.5})
    with pytest.raises(OperationalError, match="changed while it was read"):
        reader.read_all()


def test_values_of_mixed_types_come_back_through_other_libraries(con):
    each = [{"a": "x", "b": {"c": 1}}, {"a": 1, "b": {"d": (1,)}}]
    con.insert_many(Document(n, ONE, metadata=own) for n, own in enumerate(each))
    table = con.scan().to_arrow()
    for back in (through_parquet(table, pd.read_parquet), pl.from_arrow(table)):
        assert [document[4] for document in stored(back)] == each
    assert con.count({"a": {"$in": pd.Series(["x", "y"], dtype="category")}}) == 1


def test_a_snapshots_stream_is_not_read_on_another_thread(con):
    con.insert(1, ONE)
    with con.snapshot(), ThreadPoolExecutor() as pool:
        assert con.scan().to_arrow().num_rows == 1
        with pytest.raises(ProgrammingError, match="on its thread"):
            pool.submit(con.scan().to_arrow_reader().read_all).result()
