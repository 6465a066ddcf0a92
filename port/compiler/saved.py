"""A program's folder: program.json, its weights, the example's inputs and, optionally, a dump to verify it against."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from port.checkpoint.documents import read_json, require_content, validated
from port.compiler.graph import Graph
from port.errors import CheckpointError
from port.gpu import Array
from port.io import read_tensors, replacing_folder, write_tensors
from port.io.checksums import file_checksum
from port.io.ownership import DUMP, PROGRAM
from port.numerics import Float

VERSION: Final = 1
GOLDENS = "goldens"
_WEIGHTS, _EXAMPLE = "weights.safetensors", "example.safetensors"
_ADVICE = "Restore the folder, or compile the model again."


class Compiled(NamedTuple):
    """All that a program is, apart from a device and a porter's overrides."""

    graph: Graph
    weights: Mapping[str, Array]
    example: Sequence[Array]  # for each of the graph's inputs


class _Manifest(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: str
    version: Literal[1]
    precision: Float
    files: list[str]
    checksums: dict[str, str]
    graph: Graph


def is_program(folder: Path) -> bool:
    return (folder / PROGRAM.manifest).is_file()


def save(folder: Path, compiled: Compiled, precision: Float, goldens: Path | None) -> None:
    with replacing_folder(folder, PROGRAM) as new:
        write_tensors(new / _WEIGHTS, compiled.weights)
        write_tensors(new / _EXAMPLE, {str(place): array for place, array in enumerate(compiled.example)})
        checksums = {name: file_checksum(new / name) for name in (_WEIGHTS, _EXAMPLE)}
        files = list(checksums)
        for name in DUMP.own_files(goldens) if goldens else ():
            if goldens and (goldens / name).is_file():
                files.append(f"{GOLDENS}/{name}")
                (new / files[-1]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(goldens / name, new / files[-1])
        manifest = _Manifest(
            format=PROGRAM.format,
            version=VERSION,
            precision=precision,
            files=files,
            checksums=checksums,
            graph=compiled.graph,
        )
        (new / PROGRAM.manifest).write_text(manifest.model_dump_json(exclude_defaults=True), encoding="utf-8")


def read(folder: Path) -> tuple[Compiled, Float]:
    path = folder / PROGRAM.manifest
    if not is_program(folder):
        raise CheckpointError(
            f"{folder} has no {path.name}. Give a folder that `port compile` or `Program.save` wrote."
        )
    document = read_json(path)
    if document.get("format") != PROGRAM.format:
        raise CheckpointError(f"{path} is not a compiled program. {_ADVICE}")
    if document.get("version") != VERSION:
        raise CheckpointError(
            f"{path} has the format version {document.get('version')!r}, and this worldport reads {VERSION}. Upgrade "
            "worldport, or compile the model again."
        )
    manifest = validated(_Manifest, document, path, _ADVICE)
    weights, example = (_tensors(folder / name, manifest.checksums.get(name)) for name in (_WEIGHTS, _EXAMPLE))
    graph = manifest.graph
    for node in graph.nodes:
        if node.op == "constant" and (node.name not in weights or weights[node.name].shape != node.shape):
            raise CheckpointError(f"{folder / _WEIGHTS} lacks {node.name} of the shape {list(node.shape)}. {_ADVICE}")
    if set(example) != set(map(str, range(len(graph.inputs)))):
        raise CheckpointError(f"{folder / _EXAMPLE} does not hold the program's inputs. {_ADVICE}")
    return Compiled(graph, weights, [example[str(place)] for place in range(len(example))]), manifest.precision


def _tensors(path: Path, checksum: str | None) -> Mapping[str, Array]:
    require_content(path)
    if file_checksum(path) != checksum:
        raise CheckpointError(f"{path} is damaged, or belongs to another program: its checksum differs. {_ADVICE}")
    return read_tensors(path, CheckpointError)
