"""From whatever a user names as a checkpoint to a ported one."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from port.checkpoint.cache import cached, is_cached
from port.checkpoint.folders import Folder
from port.checkpoint.hub import Repository
from port.checkpoint.manifest import MANIFEST
from port.checkpoint.stores import Store, open_store
from port.errors import CheckpointError
from port.io.checksums import key_of
from port.models.lingbot.checkpoint.layout import release_layout
from port.models.lingbot.checkpoint.model import Checkpoint
from port.models.lingbot.checkpoint.ported import fill_ported, looks_ported, open_ported, with_defaults_of
from port.models.lingbot.checkpoint.relatives import refuse_by_name
from port.models.lingbot.checkpoint.synth import PRESETS, RECIPE, synthesize
from port.models.lingbot.checkpoint.upstream import Admit, read_upstream, stamp_of
from port.resources import cache_dir, shipped

_log = logging.getLogger(__name__)


def open_checkpoint(
    source: str | Path | None = None, assets: str | Path | None = None, admit: Admit | None = None
) -> Checkpoint:
    """Opens a ported folder, an upstream folder or file, a Hugging Face name or, given nothing, the built-in one.

    Upstream's forms are converted into the cache, once. `assets` has the VAE, text encoder and tokenizer.
    `admit` is called only if there is something to convert.
    """
    if source is None:
        if assets is not None:
            raise CheckpointError(f"--assets {assets} needs a DiT to go with. Give --checkpoint too.")
        return _open_built_in()
    store, given = _store(source), [] if assets is None else [assets]
    if ported := _ported_folder(store, given):
        return open_ported(ported)
    return _open_converted(store, [_store(path) for path in given], admit)


def open_seeded() -> Checkpoint:
    """What `port synth --preset tiny --ported` writes, from the cache."""
    return cached(f"seeded-{RECIPE}", key_of(PRESETS["tiny"]), _fill_seeded, open_ported)


def read_source(source: str | Path, assets: Sequence[str | Path], output: Path) -> Checkpoint:
    """What `port convert` is to write to `output`, read past the cache. A ported source is hashed anew."""
    store = _store(source)
    if ported := _ported_folder(store, assets):
        checkpoint = open_ported(ported, recheck=True)
    else:
        checkpoint = read_upstream(store, [_store(path) for path in assets], output)
    return with_defaults_of(output, checkpoint)


def _store(source: str | Path) -> Store:
    return open_store(source, release_layout())


def _ported_folder(store: Store, assets: Sequence[str | Path]) -> Path | None:
    if not isinstance(store, Folder):
        return None
    folder = store.path.parent if store.path.name == MANIFEST else store.path
    if not looks_ported(folder):
        return None
    for path in assets:
        _log.warning("%s is ported and has its own VAE, text encoder and tokenizer; %s is not used.", store, path)
    return folder


def _open_converted(source: Store, assets: Sequence[Store], admit: Admit | None) -> Checkpoint:
    refuse_by_name(source)  # even if the cache has it
    if isinstance(source, Repository) and not is_cached(_slot(source, assets)):
        source = source.respelled() if is_cached(_slot(source.respelled(), assets)) else source
    fill = partial(_fill_converted, source, assets, admit)
    return cached(_slot(source, assets), stamp_of(source, assets), fill, open_ported)


def _slot(source: Store, assets: Sequence[Store]) -> str:
    """A folder of the cache. Its name stays the same whatever the format, or users would download again."""
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", source.name)[:48]
    return f"v1-{label}-{key_of(str(source), *map(str, assets))[:12]}"


def _open_built_in() -> Checkpoint:
    return open_ported(shipped("weights/builtin"))


def _fill_seeded(folder: Path) -> None:
    fill_ported(synthesize(PRESETS["tiny"]), folder)


def _fill_converted(source: Store, assets: Sequence[Store], admit: Admit | None, folder: Path) -> None:
    checkpoint = read_upstream(source, assets, folder, admit)
    _log.info("Converting %s into the cache, %s. This happens once.", source, cache_dir())
    fill_ported(checkpoint, folder)
