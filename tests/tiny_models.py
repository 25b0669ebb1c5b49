"""Models of a few thousand random weights, saved in each of the layouts that people publish."""

import json
import string
import warnings

import pytest

pytest.importorskip("onnxruntime")
library = pytest.importorskip("sentence_transformers")

import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

HIDDEN = 32
VOCABULARY = [
    *("[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *string.punctuation,
    *(start + c for start in ("", "##") for c in string.ascii_lowercase + string.digits),
    *("tea", "green", "the", "is"),
]


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def change_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def change_weights(path, change):
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(weights) or weights, path, {"format": "pt"})


def save_transformer(folder, kind="bert", added=()):
    torch.manual_seed(0)
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(VOCABULARY)})
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=HIDDEN,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        initializer_range=0.15,  # large enough for context to matter
    )
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # biases and norms start as zeros and ones
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def stanford(folder, **settings):
    save_transformer(folder)
    change_json(folder / "config.json", architectures=["HF_ColBERT"])
    change_weights(
        folder / "model.safetensors",
        lambda weights: (
            {f"bert.{name}": tensor for name, tensor in weights.items()}
            | {"linear.weight": torch.randn(16, HIDDEN)}
        ),
    )
    write_json(folder / "artifact.metadata", {"dim": 16, "doc_maxlen": 40} | settings)
    return folder


def pylate(folder, kind="bert", widths=(16,), layer=None, **settings):
    save_transformer(folder, kind, added=["[Q] ", "[D] "])
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (inputs, outputs) in enumerate(zip((HIDDEN, *widths), widths, strict=False), 1):
        options = {"bias": False, "activation_function": torch.nn.Identity()} | (layer or {})
        (folder / (name := f"{number}_Dense")).mkdir()
        library.base.modules.Dense(inputs, outputs, **options).save(str(folder / name))
        config = json.loads((folder / name / "config.json").read_text())
        config = {key: value for key, value in config.items() if not key.startswith("module_")}
        write_json(folder / name / "config.json", config)
        modules.append({"path": name, "type": "pylate.models.Dense.Dense"})
    listed = [module | {"idx": n, "name": str(n)} for n, module in enumerate(modules)]
    write_json(folder / "modules.json", listed)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 50, "do_lower_case": False})
    usual = {"query_prefix": "[Q] ", "document_prefix": "[D] ", "query_length": 12}
    write_json(
        folder / "config_sentence_transformers.json", usual | {"model_type": "ColBERT"} | settings
    )
    return folder


def resaved(folder, expansion, skiplist_tasks, **options):
    """In sentence-transformers' own layout."""
    model = library.MultiVectorEncoder(str(stanford(folder / "source")), **options)
    model[0].query_expansion, model[2].skiplist_tasks = expansion, skiplist_tasks
    model.save(str(folder), create_model_card=False)
    return folder


def export(folder, name, is_projected, output):
    """Add an ONNX file of the transformer, with or without the layers after it."""
    model = library.MultiVectorEncoder(str(folder), model_kwargs={"attn_implementation": "eager"})

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.transformer, self.linear = model[0].model, model[1].linear

        def forward(self, input_ids, attention_mask):
            hidden = self.transformer(input_ids=input_ids, attention_mask=attention_mask)[0]
            return self.linear(hidden) if is_projected else hidden

    (folder / name).parent.mkdir(exist_ok=True)
    inputs = ["input_ids", "attention_mask"]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Exported().eval(),
            (torch.tensor([[4, 50, 5, 6]]), torch.tensor([[1, 1, 1, 0]])),
            folder / name,
            input_names=inputs,
            output_names=[output],
            dynamic_axes={key: {0: "texts", 1: "tokens"} for key in (*inputs, output)},
            dynamo=False,
        )
    return folder
