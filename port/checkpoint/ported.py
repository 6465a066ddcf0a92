"""The ported format: safetensors shards under upstream's names, a tokenizer and a manifest."""

import hashlib
import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

from port.checkpoint.digest import digest, fingerprint
from port.checkpoint.documents import parse_ssm, require_content
from port.checkpoint.fp8 import join_scales, part_scales
from port.checkpoint.manifest import FORMAT, MANIFEST, REMAKE, Manifest, read_manifest, write_manifest
from port.checkpoint.shards import Progress, cut, write_shards
from port.checkpoint.sizes import dit_config, text_config, vae_config
from port.checkpoint.tensor_files import inside, read_files
from port.checkpoint.threads import in_parallel
from port.checkpoint.weights import Checkpoint, Entries, LazyWeights, entries_of, size_of
from port.config import ModelConfig
from port.errors import CheckpointError, InputError
from port.files import check_writable_folder, replacing_folder

TOKENIZER = "tokenizer.json"
EXAMPLE = "example"

_OUR_FILES = r"(dit|text|vae)-\d+-of-\d+\.safetensors|manifest\.json|tokenizer\.json|example|stamp|\.DS_Store"
_ALWAYS_HASHED_BYTES = 1 << 28  # a checkpoint this small is hashed each time it is opened


def is_ported(folder: Path) -> bool:
    """Whether this is a ported checkpoint, be it damaged. Other tools write a manifest.json too."""
    manifest = folder / MANIFEST
    return any(folder.glob("dit-00001-of-*.safetensors")) or (
        manifest.is_file() and FORMAT.encode() in manifest.read_bytes()
    )


def check_output(output: Path) -> None:
    """Only an empty folder, or a ported checkpoint with nothing else in it, may be replaced."""
    names = sorted(path.name for path in output.iterdir()) if output.is_dir() else []
    foreign = [name for name in names if not (re.fullmatch(_OUR_FILES, name) and is_ported(output))]
    if foreign:
        raise InputError(
            f"Will not replace {output}: {foreign[0]} is not part of a ported checkpoint and would be lost. "
            "Choose an empty or new folder."
        )
    check_writable_folder(output, MANIFEST)


def save_ported(checkpoint: Checkpoint, output: Path, progress: Progress | None = None) -> Checkpoint:
    """Writes a ported checkpoint, which appears whole or not at all, and returns it opened."""
    check_output(output)
    with replacing_folder(output, MANIFEST, ["*-?????-of-?????.safetensors", EXAMPLE]) as folder:
        fill_ported(checkpoint, folder, progress)
    return read_ported(output)


def fill_ported(checkpoint: Checkpoint, folder: Path, progress: Progress | None = None) -> None:
    """Writes into an empty folder. The manifest comes last, so an unfinished folder never opens."""
    stored = {part: part_scales(entries_of(weights, checkpoint.name)) for part, weights in checkpoint.parts.items()}
    shards = {part: cut(entries, part) for part, entries in stored.items()}
    written = write_shards(folder, {file: shard for part in shards.values() for file, shard in part.items()}, progress)
    digests = {f"{part}/{name}": sha for part in shards for file in shards[part] for name, sha in written[file].items()}
    shutil.copyfile(checkpoint.tokenizer, folder / TOKENIZER)
    if checkpoint.example:
        shutil.copytree(checkpoint.example, folder / EXAMPLE)
    manifest = Manifest(
        name=checkpoint.name,
        fingerprint=fingerprint(digests),
        tokenizer_sha256=_sha256(folder / TOKENIZER),
        config=asdict(checkpoint.config),
        defaults=checkpoint.defaults,
        files={part: list(files) for part, files in shards.items()},
    )
    write_manifest(folder, manifest)


def read_ported(folder: Path, *, rehash: bool = False) -> Checkpoint:
    """Opens a ported checkpoint and checks its structure. `rehash` reads even a large one through, to check it."""
    manifest = read_manifest(folder)
    path = folder / MANIFEST
    stored = {part: read_files([folder / inside(n, path) for n in names]) for part, names in manifest.files.items()}
    dit, text, vae = (join_scales(stored[part]) for part in ("dit", "text", "vae"))
    config = ModelConfig(
        dit_config(dit, folder, parse_ssm(manifest.config["dit"].get("ssm"), path)),
        text_config(text, folder, manifest.config["text"].get("shared_positions") is True),
        vae_config(vae, folder),
    )
    if json.loads(json.dumps(asdict(config))) != manifest.config:
        raise CheckpointError(f"{path} is damaged or stale: its sizes are not those of the weights. {REMAKE}")
    if _sha256(folder / TOKENIZER) != manifest.tokenizer_sha256:
        raise CheckpointError(f"{folder / TOKENIZER} is damaged: it does not match the manifest's hash. {REMAKE}")
    if rehash or sum(map(size_of, stored.values())) <= _ALWAYS_HASHED_BYTES:
        _check_fingerprint(folder, {"dit": dit, "text": text, "vae": vae}, manifest.fingerprint)
    return Checkpoint(
        name=manifest.name,
        config=config,
        defaults=manifest.defaults,
        dit=LazyWeights(dit),
        text=LazyWeights(text),
        vae=LazyWeights(vae),
        tokenizer=folder / TOKENIZER,
        fingerprint=manifest.fingerprint,
        example=folder / EXAMPLE if (folder / EXAMPLE).is_dir() else None,
    )


def _check_fingerprint(folder: Path, parts: dict[str, Entries], expected: str) -> None:
    entries = {f"{part}/{name}": entry for part in parts for name, entry in part_scales(parts[part]).items()}
    names = list(entries)
    digests = in_parallel(lambda name: digest(name, entries[name].load(), entries[name].origin), names)
    if fingerprint(dict(zip(names, digests, strict=True))) != expected:
        raise CheckpointError(f"{folder} is damaged: its weights do not match the hash in {MANIFEST}. {REMAKE}")


def _sha256(path: Path) -> str:
    require_content(path)
    return hashlib.sha256(path.read_bytes()).hexdigest()
