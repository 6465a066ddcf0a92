"""The ported format: each component's safetensors shards, a tokenizer, a manifest, and perhaps an example."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from port.checkpoint.components import Components, Networks
from port.checkpoint.digest import fingerprint
from port.checkpoint.documents import require_content
from port.checkpoint.fp8 import part_scales
from port.checkpoint.integrity import check_intact, fingerprint_of
from port.checkpoint.manifest import FORMAT, MANIFEST, REMAKE, VERSION, Manifest, read_manifest, write_manifest
from port.checkpoint.shards import Progress, cut, write_shards
from port.checkpoint.tensor_files import inside, joined, read_file
from port.checkpoint.weights import entries_of
from port.errors import CheckpointError
from port.io.checksums import file_checksum

TOKENIZER = "tokenizer.json"
EXAMPLE = "example"


@dataclass(frozen=True)
class Ported:
    """What a ported checkpoint holds, of whatever model."""

    name: str
    networks: Networks
    defaults: dict[str, Any]
    tokenizer: Path
    example: Path | None
    fingerprint: str = ""  # worked out on writing


def is_ported(folder: Path) -> bool:
    """Whether this is a ported checkpoint, be it damaged. Other tools write a manifest.json too."""
    manifest = folder / MANIFEST
    return manifest.is_file() and FORMAT.encode() in manifest.read_bytes()


def write_ported(ported: Ported, folder: Path, progress: Progress | None = None) -> None:
    """Writes into an empty folder. The manifest comes last, so an unfinished folder never opens."""
    networks = ported.networks
    shards = {part: cut(part_scales(entries_of(networks[part].weights, ported.name)), part) for part in networks}
    digests = write_shards(folder, {file: shard for part in shards.values() for file, shard in part.items()}, progress)
    shutil.copyfile(ported.tokenizer, folder / TOKENIZER)
    if ported.example:
        shutil.copytree(ported.example, folder / EXAMPLE)
    files = {part: list(shards[part]) for part in networks}
    manifest = Manifest(
        format=FORMAT,
        version=VERSION,
        name=ported.name,
        fingerprint=fingerprint_of(files, digests, [part for part in networks if networks[part].component.optional]),
        tokenizer_sha256=_sha256(folder / TOKENIZER),
        components={part: network.component.kind for part, network in networks.items()},
        config={part: asdict(network.config) for part, network in networks.items()},
        defaults=ported.defaults,
        files=files,
        hashes={file: fingerprint(digests[file]) for file in sorted(digests)},
    )
    write_manifest(folder, manifest)


def read_ported(folder: Path, components: Components, *, recheck: bool = False) -> Ported:
    """Opens and checks a checkpoint that is made of these components. `recheck` trusts no earlier check."""
    manifest, path = read_manifest(folder), folder / MANIFEST
    _require_components(manifest, components, path)
    shards = {file: read_file(folder / inside(file, path)) for files in manifest.files.values() for file in files}
    check_intact(folder, manifest, shards, [part for part in components if components[part].optional], recheck)
    if _sha256(folder / TOKENIZER) != manifest.tokenizer_sha256:
        raise CheckpointError(f"{folder / TOKENIZER} is damaged: it does not match the manifest's hash. {REMAKE}")
    networks = {
        part: components[part].read(joined(shards[file] for file in files), path, manifest.config.get(part))
        for part, files in manifest.files.items()
    }
    sizes = {part: asdict(network.config) for part, network in networks.items()}
    if json.loads(json.dumps(sizes)) != manifest.config:
        raise CheckpointError(f"{path} is damaged or stale: its sizes are not those of the weights. {REMAKE}")
    example = folder / EXAMPLE if (folder / EXAMPLE).is_dir() else None
    return Ported(manifest.name, networks, manifest.defaults, folder / TOKENIZER, example, manifest.fingerprint)


def _require_components(manifest: Manifest, components: Components, path: Path) -> None:
    for part in manifest.files:
        kind = manifest.components.get(part)
        if part not in components or kind not in (None, components[part].kind):
            raise CheckpointError(
                f"{path} has the component {part!r} of kind {kind!r}, which this worldport does not know. "
                "Upgrade worldport, or convert the original again."
            )
    for part, component in components.items():
        if part not in manifest.files and not component.optional:
            raise CheckpointError(f"{path} is damaged: it lists no {component.title}. {REMAKE}")


def _sha256(path: Path) -> str:
    require_content(path)
    return file_checksum(path)
