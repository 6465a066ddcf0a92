"""The manifest.json of a ported checkpoint.

Version 2 adds `components` and `hashes` to version 1, which could hold only the networks that its model requires.
"""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from port.checkpoint.documents import read_json, validated
from port.errors import CheckpointError
from port.io.ownership import CHECKPOINT

MANIFEST = CHECKPOINT.manifest
FORMAT = CHECKPOINT.format
VERSION = 2
REMAKE = "Make it again with `port convert` or `port synth`."


class Manifest(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    format: str
    version: int = Field(ge=1)
    name: str
    fingerprint: str  # of the tensors of every component that is not optional
    tokenizer_sha256: str
    components: dict[str, str] = {}  # each component's kind, by its name
    config: dict[str, dict[str, Any]]  # each component's sizes
    defaults: dict[str, Any]  # the settings of a run, which the model checks
    files: dict[str, list[str]]  # each component's shards
    hashes: dict[str, str] = {}  # the fingerprint of each shard's tensors, which tells the damaged one


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(json.dumps(dict(manifest), indent=2) + "\n", encoding="utf-8", newline="\n")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    document = read_json(path)
    if document.get("format") != FORMAT:
        raise CheckpointError(f"{path} is not the manifest of a ported checkpoint. Give a folder from `port convert`.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, newer than the version {VERSION} that this worldport reads. "
            "Upgrade worldport, or convert the original again."
        )
    return validated(Manifest, document, f"{path} is damaged", REMAKE)
