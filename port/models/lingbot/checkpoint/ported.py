"""A `Checkpoint` to and from the ported format."""

import logging
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from port.checkpoint.documents import validated
from port.checkpoint.manifest import MANIFEST, Manifest, read_manifest
from port.checkpoint.ported import EXAMPLE, Ported, is_ported, read_ported, write_ported
from port.checkpoint.shards import Progress
from port.errors import CheckpointError
from port.io import replacing_folder
from port.io.ownership import CHECKPOINT
from port.models.lingbot.checkpoint.model import COMPONENTS, Checkpoint, published_defaults
from port.models.lingbot.config import Settings

_log = logging.getLogger(__name__)


class _Defaults(BaseModel):
    """Checks types only. Ranges are checked with the flags that may override these values."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    defaults: Settings


def looks_ported(folder: Path) -> bool:
    """Whether this is a ported checkpoint, even if it has lost its manifest."""
    return is_ported(folder) or any(folder.glob("dit-00001-of-*.safetensors"))


def open_ported(folder: Path, *, recheck: bool = False) -> Checkpoint:
    defaults = _defaults(read_manifest(folder), folder)
    ported = read_ported(folder, COMPONENTS, recheck=recheck)
    return Checkpoint.of(ported.name, ported.networks, defaults, ported.tokenizer, ported.fingerprint, ported.example)


def save_ported(checkpoint: Checkpoint, output: Path, progress: Progress | None = None) -> Checkpoint:
    """Writes a ported checkpoint, which appears whole or not at all, and returns it opened."""
    if (output / EXAMPLE).exists():  # no manifest lists it, so it is the user's
        checkpoint = replace(checkpoint, example=None)
    with replacing_folder(output, CHECKPOINT) as folder:
        fill_ported(checkpoint, folder, progress)
    return open_ported(output)


def fill_ported(checkpoint: Checkpoint, folder: Path, progress: Progress | None = None) -> None:
    """Writes into an empty folder."""
    defaults = checkpoint.defaults.given()
    ported = Ported(checkpoint.name, checkpoint.networks, defaults, checkpoint.tokenizer, checkpoint.example)
    write_ported(ported, folder, progress)


def with_defaults_of(earlier: Path, checkpoint: Checkpoint) -> Checkpoint:
    """Keeps the defaults of the checkpoint that this one replaces, unless it has its own or is of another size."""
    try:
        manifest = read_manifest(earlier)
        defaults = _defaults(manifest, earlier)
    except CheckpointError:
        return checkpoint
    if defaults == checkpoint.defaults:
        return checkpoint
    same_width = manifest.config.get("dit", {}).get("dim") == checkpoint.config.dit.dim
    if same_width and checkpoint.defaults == published_defaults(checkpoint.config):
        _log.info("Keeping the defaults in %s.", earlier / MANIFEST)
        return replace(checkpoint, defaults=defaults)
    _log.warning("%s gets the defaults of %s. Until now it had %s.", earlier, checkpoint.name, manifest.defaults)
    return checkpoint


def with_extras_of(earlier: Path, checkpoint: Checkpoint) -> Checkpoint:
    """Keeps the optional networks, such as a tiny decoder, of the checkpoint that this one replaces."""
    try:
        wanted = read_manifest(earlier).files.keys() - checkpoint.networks.keys()
        extras = open_ported(earlier).extras if wanted else {}
    except CheckpointError:  # converting again is how a damaged one is mended
        return checkpoint
    kept = {}
    for part in wanted & extras.keys():
        _log.info("Keeping the %s in %s.", extras[part].component.title, earlier)
        copied = {name: tensor.copy() for name, tensor in extras[part].weights.items()}  # its file is about to go
        kept[part] = replace(extras[part], weights=copied)
    return replace(checkpoint, extras={**kept, **checkpoint.extras})


def _defaults(manifest: Manifest, folder: Path) -> Settings:
    return validated(_Defaults, {"defaults": manifest.defaults}, folder / MANIFEST, "Correct it.").defaults
