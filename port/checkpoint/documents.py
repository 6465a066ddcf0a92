"""Reads the JSON documents of a checkpoint, and checks the values in them."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from port.errors import CheckpointError
from port.io import check_input

Model = TypeVar("Model", bound=BaseModel)

MOST_JSON_BYTES = 100_000_000


def require_content(path: Path) -> None:
    """Refuses a file that is missing, empty or only a Git LFS pointer."""
    if not path.is_file():
        raise CheckpointError(f"{path} is missing, so the checkpoint is incomplete. Download or copy that file too.")
    try:
        check_input(path, CheckpointError)
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if not path.stat().st_size:
        raise CheckpointError(f"{path} is empty: it was truncated. Download or copy it again.")


def read_json(path: Path) -> dict[str, Any]:
    require_content(path)
    if path.stat().st_size > MOST_JSON_BYTES:
        raise CheckpointError(f"{path} is over the limit of {MOST_JSON_BYTES:,} bytes for JSON. Restore the original.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is damaged: it is not valid JSON ({error}). Restore the original.") from error
    if not isinstance(document, dict):
        raise CheckpointError(f"{path} is damaged: it does not hold a JSON object. Restore the original.")
    return document


def validated(model: type[Model], document: object, where: object, advice: str) -> Model:
    """The document as `model`, or an error that names its first wrong key."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise CheckpointError(f'{where}: "{key}" is missing or invalid ({first["msg"]}). {advice}') from error
