"""Reads a checkpoint in any of the forms that people have, without touching its tensors' values."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from port.checkpoint.cache import key_of
from port.checkpoint.documents import check_tokenizer, parse_ssm, read_json
from port.checkpoint.names import upstream_names
from port.checkpoint.sizes import REDOWNLOAD, SUPPORTED, dit_config, text_config, vae_config
from port.checkpoint.stores import Repository, Store
from port.checkpoint.tensor_files import read_files, shards_of
from port.checkpoint.weights import Checkpoint, Entries, LazyWeights, published_defaults
from port.config import HEAD_DIM, DiTConfig, ModelConfig
from port.errors import CheckpointError
from port.models.lingbot.checkpoint.layout import (
    INDEX,
    OTHER_MODELS,
    TITLES,
    UPSTREAM_NAMES,
    choose,
    part_of,
    shard_set,
)

SHARED_ASSETS = "robbyant/lingbot-world-v2-14b-causal-fast"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Found:
    """A file of a store: a tokenizer, or a network's index, first shard or only file."""

    store: Store
    name: str

    def path(self) -> Path:
        return self.store.fetch(self.name)

    def beside(self, name: str) -> str:
        return str(PurePosixPath(self.name).parent / name)

    def files(self) -> list[str]:
        indexed = self.name.endswith(INDEX)
        return [self.beside(name) for name in shards_of(self.path())] if indexed else shard_set(self.name)

    def read(self, part: str) -> Entries:
        return upstream_names(part, read_files(self.store.fetch_all(self.files())))


def stamp_of(source: Store, assets: Sequence[Store]) -> str:
    """Changes when the files do."""
    return key_of(*(store.stamp() for store in (source, *assets)))


def read_upstream(source: Store, assets: Sequence[Store] = ()) -> Checkpoint:
    """Finds, fetches and checks all four parts. No value is read, so the fingerprint is only the files' stamp."""
    found = _find_dit(source)
    for store in assets:
        _require_an_asset(store)
    stores = [*assets, source]
    if isinstance(source, Repository):
        stores.append(Repository(SHARED_ASSETS))
    shared = {part: _find_asset(part, stores) for part in UPSTREAM_NAMES}
    dit = found.read("dit")
    dit_sizes = _dit_sizes(found, dit)
    vae = shared["vae"].read("vae")
    vae_sizes = vae_config(vae, shared["vae"].path())
    text = shared["text"].read("text")
    config = ModelConfig(dit_sizes, text_config(text, shared["text"].path()), vae_sizes)
    if config.text.dim != config.dit.text_dim:
        raise CheckpointError(
            f"{shared['text'].path()} is {config.text.dim} wide, but text_embedding.0.weight in {found.path()} has a "
            f"shape for width {config.dit.text_dim}. Use the text encoder that belongs to this DiT."
        )
    tokenizer = shared["tokenizer"].path()
    check_tokenizer(tokenizer, config.text.vocab)
    return Checkpoint(
        name=source.name,
        config=config,
        defaults=published_defaults(config),
        dit=LazyWeights(dit),
        text=LazyWeights(text),
        vae=LazyWeights(vae),
        tokenizer=tokenizer,
        fingerprint=stamp_of(source, assets),
    )


def _find_dit(source: Store) -> _Found:
    names, chosen = source.names, source.chosen
    if chosen and source.fetch(chosen).is_file():
        names = [name := chosen]
    else:
        names = [name for name in names if not chosen or name.startswith(f"{chosen}/")]
        name = choose("dit", _without_repeated_indexes(source, names), source) or ""
    for folder, model in OTHER_MODELS.items():
        if any(path.startswith(f"{folder}/") for path in ([name] if name else names)):
            raise CheckpointError(f"{source} is not a supported model: {folder}/ belongs to {model}. {SUPPORTED}")
    if not name:
        raise CheckpointError(
            f"{source} holds no DiT: there are no safetensors at its root or in transformers/ or transformer/. "
            "Give the folder of a LingBot-World v2 release, or one written by `port convert`."
        )
    return _Found(source, name)


def _without_repeated_indexes(store: Store, names: list[str]) -> list[str]:
    """A release may list the same shards under both index names; that is one model, not two."""
    indexes = [name for name in names if name.endswith(INDEX) and part_of(name) == "dit"]
    if len(indexes) < 2:
        return names
    distinct = {tuple(_Found(store, index).files()): index for index in indexes}
    return [name for name in names if name not in indexes or name in distinct.values()]


def _require_an_asset(store: Store) -> None:
    """What the user gave must not be passed over, in silence, for another file."""
    names = [store.chosen] if store.chosen and store.fetch(store.chosen).is_file() else store.names
    if not any(part_of(name) in UPSTREAM_NAMES or choose("tokenizer", [name], store) for name in names):
        raise CheckpointError(
            f"--assets {store} is not, and does not hold, a VAE, text encoder or tokenizer.json. They are told by "
            "name: put a VAE in vae/ or give it vae in its name, and a text encoder in text_encoder/ or give it t5."
        )


def _find_asset(part: str, stores: Sequence[Store]) -> _Found:
    """A file that was named comes before any that is only found."""
    for named in (True, False):
        for store in stores:
            if name := choose(part, [store.chosen] if named else store.names, store):
                return _Found(store, name)
    raise CheckpointError(
        f"The {TITLES[part]} ({UPSTREAM_NAMES[part]}) is missing from {' and from '.join(map(str, stores))}. "
        f"Give --assets a folder that has it, or download it with `--assets {SHARED_ASSETS}`. "
        "`port convert` takes --assets more than once."
    )


def _dit_sizes(found: _Found, entries: Entries) -> DiTConfig:
    """Sizes come from the shapes. config.json adds what shapes cannot tell: `ssm`, the heads, a lost last block."""
    name = next((name for name in (found.beside("config.json"), "config.json") if name in found.store.names), None)
    if name is None:
        return dit_config(entries, found.path(), None)
    path = found.store.fetch(name)
    stated = read_json(path)
    config = dit_config(entries, found.path(), parse_ssm(stated.get("ssm"), path))
    layers = stated.get("num_layers")
    if stated.get("dim", config.dim) != config.dim:
        _log.warning("%s describes a model of another width; the sizes are taken from the weights.", path)
    elif stated.get("num_heads", config.heads) != config.heads:
        raise CheckpointError(f"{path} is not a supported model: its heads are not {HEAD_DIM} wide. {SUPPORTED}")
    elif isinstance(layers, int) and layers > config.layers:
        raise CheckpointError(
            f"{found.path()} lacks blocks.{config.layers}, though {path} gives {layers} blocks. {REDOWNLOAD}"
        )
    return config
