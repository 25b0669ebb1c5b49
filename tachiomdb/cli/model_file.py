"""A folder's `model.json`, which carries the record of a model from `export` to `import`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import tachiomdb
from tachiomdb import DataError, ModelInfo, ProgrammingError, tagged

_NAME = "model.json"


def write_model(folder: Path, model: ModelInfo) -> None:
    fields = model._replace(sample=list(model.sample))._asdict()
    (folder / _NAME).write_bytes(f"{tagged.dumps(fields)}\n".encode())


def _read(path: Path) -> ModelInfo:
    try:
        fields = tagged.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise DataError(f"it is not JSON: {error}") from error
    if not isinstance(fields, dict) or not {"name"} <= fields.keys() <= set(ModelInfo._fields):
        raise DataError("it is not the record of a model that export writes")
    return ModelInfo(**fields)


def model_to_record(folder: Path, dimension: int, name: str | None) -> ModelInfo | str | None:
    """The folder's model, which `name` must agree with, or else `name`."""
    path = folder / _NAME
    if not os.path.lexists(path):
        return name
    # Tried on a scratch database first, so that a refusal leaves the real one untouched.
    with TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial.tdb")
        try:
            tachiomdb.connect(trial, model=_read(path), maintenance="manual").close()
            with tachiomdb.connect(trial, model=name, maintenance="manual") as con:
                model = con.model_info()
        except (DataError, ProgrammingError) as error:
            raise DataError(f"cannot use {path}: {error}") from error
    if model and model.dimension not in (None, dimension):
        raise DataError(f"{path} has dimension {model.dimension}, but the vectors {dimension}")
    return model
