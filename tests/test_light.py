"""The light encoder gives what sentence-transformers gives, or refuses the model."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_models as tiny
import torch

import tachiomdb
from tachiomdb import Document, MissingExtraError, OperationalError, ProgrammingError
from tachiomdb.encoders import bert, converted
from tachiomdb.encoders.files import FolderFiles
from tachiomdb.encoders.light import LightEncoder
from tachiomdb.encoders.with_torch import TorchEncoder

TEXTS = ["Green tea, is it?", "", "  the Café [MASK] 茶 ", "the tea is green, " * 20]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(converted, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def light(folder, may_round=False):
    return LightEncoder(FolderFiles(str(folder)), may_round)


def largest_error(folder, may_round=False):
    """Of any vector against sentence-transformers'. Tokens and lengths must be the same."""
    ours = light(folder, may_round)
    model = tiny.library.MultiVectorEncoder(str(folder), model_kwargs={"dtype": torch.float32})
    theirs = TorchEncoder(model)
    for member in ("document_length", "query_length", "unknown_token_id"):
        assert getattr(ours, member) == getattr(theirs, member)
    pairs = list(zip(ours.encode_queries(TEXTS), theirs.encode_queries(TEXTS), strict=True))
    for text in TEXTS:
        (own,), (other,) = ours.encode_documents([text]), theirs.encode_documents([text])
        assert own.token_ids.tolist() == other.token_ids.tolist()
        assert ours.tokenize(text, True) == theirs.tokenize(text, True)
        pairs.append((own.vectors, other.vectors))
    assert all(own.shape == other.shape and own.dtype == other.dtype for own, other in pairs)
    return max(np.linalg.norm(own - other, axis=1).max() for own, other in pairs)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (tiny.stanford, {}),
        (tiny.stanford, {"query_maxlen": 9, "attend_to_mask_tokens": True, "doc_maxlen": None}),
        (tiny.stanford, {"mask_punctuation": False, "query_token_id": "[unused1]"}),
        (tiny.pylate, {}),
        (tiny.pylate, {"do_query_expansion": False, "skiplist_words": [], "document_length": 20}),
        (tiny.pylate, {"attend_to_expansion_tokens": True, "skiplist_words": ["the", "absent"]}),
        (tiny.pylate, {"prompts": {"query": "tea: "}, "document_prefix": ""}),
        (tiny.pylate, {"widths": (32, 24, 8), "layer": {"bias": True, "use_residual": True}}),
        (tiny.resaved, {"expansion": None, "skiplist_tasks": ["query"], "truncate_dim": 8}),
        (
            tiny.resaved,
            {
                "expansion": {"strategy": "min", "length": 12, "token": "[PAD]"},
                "skiplist_tasks": ["query", "document"],
            },
        ),
    ],
)
def test_published_settings_are_honoured(folder, make, settings):
    assert largest_error(make(folder, **settings)) < 1e-4


def test_weights_in_bfloat16(folder):
    def narrow(weights):
        return {name: tensor.bfloat16() for name, tensor in weights.items()}

    tiny.change_weights(tiny.pylate(folder) / "model.safetensors", narrow)
    assert largest_error(folder) < 1e-4


def test_rounding_to_8_bits_is_used_only_if_it_is_harmless(folder):
    assert 1e-3 < largest_error(tiny.stanford(folder), may_round=True) < 0.05

    def add_outlier(weights):
        weights["bert.encoder.layer.0.intermediate.dense.bias"][0] = 1e4
        weights["bert.encoder.layer.0.output.dense.weight"][:, 0] = 0

    tiny.change_weights(folder / "model.safetensors", add_outlier)
    assert largest_error(folder, may_round=True) < 1e-4


def test_rounded_weights_cannot_overflow_a_16_bit_sum():
    matrix = np.random.default_rng(0).standard_normal((500, 64), np.float32)
    whole, steps = bert._round_weights(matrix)
    assert 255 * np.abs(whole[::2].astype(int) + whole[1::2]).max() < 1 << 15
    assert (np.abs(whole * steps - matrix.T) <= 0.501 * steps).all()


@pytest.mark.parametrize(
    ("name", "is_projected", "output", "width"),
    [("model.onnx", True, "output", 16), ("onnx/model.onnx", False, "last_hidden_state", 32)],
)
def test_another_architecture_runs_from_its_onnx_file(folder, name, is_projected, output, width):
    tiny.export(tiny.pylate(folder, "electra", (width,)), name, is_projected, output)
    assert largest_error(folder) < 1e-4


def unclear_output(folder):
    tiny.export(tiny.pylate(folder, "electra", (tiny.HIDDEN,)), "model.onnx", True, "output")


def lower_case(folder):
    tiny.change_json(tiny.pylate(folder) / "sentence_bert_config.json", do_lower_case=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: tiny.pylate(folder, "electra"), "no plain BERT, and has no model.onnx"),
        (
            lambda folder: tiny.pylate(folder, layer={"activation_function": torch.nn.Tanh()}),
            "Tanh",
        ),
        (unclear_output, "unclear what its ONNX file's output 'output' is"),
        (lower_case, "sets do_lower_case"),
    ],
)
def test_what_the_light_encoder_cannot_run_is_left_to_torch(path, folder, monkeypatch, make, cause):
    make(folder)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sentence_transformers", None)
        with pytest.raises(MissingExtraError, match=rf"{cause}.*\[torch\]"):
            tachiomdb.connect(path, model=folder)
        patch.setenv("TACHIOMDB_RUNTIME", "onnx")
        with pytest.raises(OperationalError, match=cause):
            tachiomdb.connect(path, model=folder)
    assert not path.exists()
    with tachiomdb.connect(path, model=folder) as con:
        assert len(con.encode_query("tea")) == 12


def one_vector_a_text(folder):
    tiny.library.SentenceTransformer(str(tiny.save_transformer(folder / "source"))).save(
        str(folder), create_model_card=False
    )


def pickled_projection(folder):
    layer = tiny.pylate(folder) / "1_Dense"
    torch.save(tiny.load_file(layer / "model.safetensors"), layer / "pytorch_model.bin")
    (layer / "model.safetensors").unlink()


@pytest.mark.parametrize("length", [0, 100, 20_000])
def test_weights_that_are_cut_short(path, folder, length):
    os.truncate(tiny.stanford(folder) / "model.safetensors", length)
    with pytest.raises(OperationalError, match=r"model\.safetensors is damaged"):
        tachiomdb.connect(path, model=folder)


@pytest.mark.parametrize("runtime", ["auto", "torch"])
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (tiny.save_transformer, ProgrammingError, "no ColBERT model.*no projection.*colbertv2"),
        (one_vector_a_text, ProgrammingError, "no ColBERT model.*one vector for a whole text"),
        (pickled_projection, OperationalError, "has no 1_Dense/model.safetensors"),
        (lambda folder: None, OperationalError, "has no config.json"),
        (lambda folder: folder.rmdir(), OperationalError, "no such folder"),
        (lambda folder: (folder / "config.json").write_text("{"), OperationalError, "not JSON"),
    ],
)
def test_what_is_no_model_creates_nothing(path, folder, monkeypatch, runtime, make, error, message):
    make(folder)
    monkeypatch.setenv("TACHIOMDB_RUNTIME", runtime)
    with pytest.raises(error, match=message):
        tachiomdb.connect(path, model=folder)
    assert not path.exists()


def test_a_loaded_sentence_transformer_creates_nothing(path, folder):
    model = tiny.library.SentenceTransformer(str(tiny.save_transformer(folder)))
    with pytest.raises(tachiomdb.DataError, match=r"^a SentenceTransformer object .*colbertv2"):
        tachiomdb.connect(path, model=model)
    assert not list(path.parent.glob(f"{path.name}*"))


@pytest.mark.parametrize(
    ("runtime", "error", "message"),
    [("auto", OperationalError, "layer.1.output"), ("torch", ProgrammingError, "lacks weights")],
)
def test_a_missing_weight_is_not_made_up(path, folder, monkeypatch, runtime, error, message):
    def drop(weights):
        del weights["bert.encoder.layer.1.output.dense.weight"]

    tiny.change_weights(tiny.stanford(folder) / "model.safetensors", drop)
    monkeypatch.setenv("TACHIOMDB_RUNTIME", runtime)
    with pytest.raises(error, match=message):
        tachiomdb.connect(path, model=folder)


def test_an_unknown_runtime_is_refused(path, folder, monkeypatch):
    monkeypatch.setenv("TACHIOMDB_RUNTIME", "cuda")
    with pytest.raises(ProgrammingError, match=r"must be one of auto, .*not 'cuda'"):
        tachiomdb.connect(path, model=folder)


def test_a_conversion_is_kept_until_it_is_damaged_or_outdated(folder, cache):
    def encode():
        return light(folder, may_round=True).encode_documents(["tea"])[0].vectors

    tiny.stanford(folder)
    first = encode()
    (data,) = cache.glob("*/rounded.data")
    written = data.stat().st_mtime_ns
    assert np.array_equal(encode(), first) and data.stat().st_mtime_ns == written
    data.write_bytes(bytes(data.stat().st_size))
    assert np.array_equal(encode(), first)

    def negate(weights):
        weights["linear.weight"] *= -1

    tiny.change_weights(folder / "model.safetensors", negate)
    assert np.allclose(encode(), -first, atol=1e-6) and len(list(cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_leaves_nothing(folder, cache, tmp_path, monkeypatch):
    tiny.stanford(folder)
    cache.write_text("not a folder")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    assert light(folder).encode_queries(["tea"])[0].shape == (32, 16)
    assert not list(temporary.iterdir())


def test_threads_and_batches_change_no_vector(path, folder, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    documents = [Document(n, text="green tea " * n) for n in range(1, 40)]
    with tachiomdb.connect(path, model=tiny.stanford(folder)) as con, ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda document: con.encode([document])[0], documents)
        for one, other in zip(con.encode(documents), alone, strict=True):
            np.testing.assert_array_equal(one.vectors, other.vectors)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_a_thread_encodes_can_encode(folder):
    encoder = light(tiny.stanford(folder))
    (expected,), stop = encoder.encode_queries(["tea"]), threading.Event()

    def keep_encoding():
        while not stop.is_set():
            encoder.encode_documents(TEXTS)

    def check():
        np.testing.assert_array_equal(encoder.encode_queries(["tea"])[0], expected)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_encoding)
        try:
            for _ in range(8):
                (child := multiprocessing.get_context("fork").Process(target=check)).start()
                child.join(30)
                child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
        busy.result()
