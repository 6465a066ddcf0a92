"""From whatever a user names as a checkpoint to a ported one."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from port.checkpoint.cache import cached, key_of
from port.checkpoint.manifest import MANIFEST, VERSION
from port.checkpoint.ported import fill_ported, is_ported, read_ported
from port.checkpoint.stores import Folder, Store, open_store
from port.checkpoint.upstream import read_upstream, stamp_of
from port.checkpoint.weights import Checkpoint
from port.errors import CheckpointError
from port.models.lingbot.checkpoint.synth import PRESETS, RECIPE, synthesize
from port.resources import shipped

_log = logging.getLogger(__name__)


def open_checkpoint(source: str | Path | None = None, assets: str | Path | None = None) -> Checkpoint:
    """Opens a ported folder, an upstream folder or file, a Hugging Face name or, given nothing, the built-in one.

    Upstream's forms are converted into the cache, once. `assets` has the VAE, text encoder and tokenizer.
    """
    if source is None:
        if assets is not None:
            raise CheckpointError(f"--assets {assets} needs a DiT to go with. Give --checkpoint too.")
        return _open_built_in()
    store, given = open_store(source), [] if assets is None else [assets]
    if ported := _ported_folder(store, given):
        return read_ported(ported)
    extra = [open_store(path) for path in given]
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", store.name)[:48]
    slot = f"v{VERSION}-{label}-{key_of(str(store), *map(str, extra))[:12]}"
    return cached(slot, stamp_of(store, extra), partial(_fill_converted, store, extra), read_ported)


def open_seeded() -> Checkpoint:
    """What `port synth --preset tiny --ported` writes, from the cache."""
    return cached(f"seeded-{RECIPE}", key_of(VERSION, PRESETS["tiny"]), _fill_seeded, read_ported)


def read_source(source: str | Path, *assets: str | Path) -> Checkpoint:
    """Opens what `port convert` is given, past the cache. A ported checkpoint is checked against its hash."""
    store = open_store(source)
    if ported := _ported_folder(store, assets):
        return read_ported(ported, rehash=True)
    return read_upstream(store, [open_store(path) for path in assets])


def _ported_folder(store: Store, assets: Sequence[str | Path]) -> Path | None:
    if not isinstance(store, Folder):
        return None
    folder = store.path.parent if store.path.name == MANIFEST else store.path
    if not is_ported(folder):
        return None
    for path in assets:
        _log.warning("%s is ported and has its own VAE, text encoder and tokenizer; %s is not used.", store, path)
    return folder


def _open_built_in() -> Checkpoint:
    return read_ported(shipped("weights/builtin"))


def _fill_seeded(folder: Path) -> None:
    fill_ported(synthesize(PRESETS["tiny"]), folder)


def _fill_converted(source: Store, assets: Sequence[Store], folder: Path) -> None:
    checkpoint = read_upstream(source, assets)
    _log.info("Converting %s into %s. This happens once.", source, folder.parent)
    fill_ported(checkpoint, folder)
