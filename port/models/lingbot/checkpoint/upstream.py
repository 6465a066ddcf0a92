"""Reads a checkpoint in any of the forms that people have, without loading its tensors."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from port.checkpoint.components import Network
from port.checkpoint.documents import read_json
from port.checkpoint.folders import Folder
from port.checkpoint.hub import Repository
from port.checkpoint.ported import is_ported
from port.checkpoint.shapes import OTHER_NETWORK
from port.checkpoint.stores import Found, Store, require_space_to_convert
from port.checkpoint.tensor_files import INDEX, shard_set
from port.checkpoint.tokenizer import check_tokenizer
from port.errors import CheckpointError
from port.io.checksums import key_of
from port.io.ownership import SYNTHETIC
from port.io.releases import tensor_names
from port.models.lingbot.checkpoint.dit import DIT, SUPPORTED
from port.models.lingbot.checkpoint.layout import UPSTREAM_NAMES, choose, part_of, title_of
from port.models.lingbot.checkpoint.model import COMPONENTS, Checkpoint
from port.models.lingbot.checkpoint.relatives import RELATIVES_FOLDERS, refuse_by_config, refuse_by_name
from port.models.lingbot.checkpoint.synth import PRESETS
from port.models.lingbot.config import HEAD_DIM, DiTConfig
from port.models.t5.config import TextConfig

Admit = Callable[[int], object]  # given the bytes of the DiT's files before they are fetched, and may raise

SHARED_ASSETS = "robbyant/lingbot-world-v2-14b-causal-fast"

_log = logging.getLogger(__name__)


def stamp_of(source: Store, assets: Sequence[Store]) -> str:
    """Changes when the files do."""
    return key_of(*(store.stamp() for store in (source, *assets)))


def read_upstream(source: Store, assets: Sequence[Store], output: Path, admit: Admit | None = None) -> Checkpoint:
    """Finds, fetches and checks all the parts, if there is room to convert them into the folder `output`.

    Hardly any value is read, so the fingerprint is only the files' stamp.
    """
    dit = _find_dit(source)
    config = _find_config(dit)
    if admit:
        admit(sum(map(source.size, dit.files())))
    found = _find_assets(dit, assets)
    require_space_to_convert([dit, *found.values()], output)
    tokenizer = found.pop("tokenizer")
    networks: dict[str, Network[Any]] = {"dit": _read_dit(dit, config)}
    for part in reversed(found):  # the text encoder, which is the largest download, comes last
        networks[part] = COMPONENTS[part].read(found[part].read(), found[part].path())
    text = networks["text"].config
    _require_fitting_text_encoder(text, networks["dit"].config, found["text"].path())
    check_tokenizer(tokenizer.path(), text.vocab, _needed_tokens(text, found["text"].store))
    return Checkpoint.of(source.name, networks, None, tokenizer.path(), stamp_of(source, assets))


def _find_dit(source: Store) -> Found:
    refuse_by_name(source)
    chosen = source.chosen
    if chosen and source.fetch(chosen).is_file():
        return Found(source, chosen)
    names = [name for name in source.names if not chosen or name.startswith(f"{chosen}/")]
    if name := choose("dit", _without_repeated_indexes(source, _without_strays(source, names)), source):
        refuse_by_name(source, name)
        return Found(source, name)
    for folder in RELATIVES_FOLDERS:
        if any(name.startswith(f"{folder}/") for name in names):
            refuse_by_name(source, folder)
    raise CheckpointError(
        f"{source} holds no DiT: there are no safetensors at its root or in transformers/ or transformer/. "
        "Give the folder of a LingBot-World v2 release, or one written by `port convert`."
    )


def _without_strays(store: Store, names: list[str]) -> list[str]:
    """People keep other tensors in a release's folder, such as latents. A lone file stays, to get its own error."""

    def is_stray(name: str) -> bool:
        if part_of(name) != "dit" or shard_set(name) != [name] or not isinstance(store, Folder):
            return False
        tensors = tensor_names(store.fetch(name))
        return tensors is not None and not any(re.search(DIT.naming.anchor, tensor) for tensor in tensors)

    kept = [name for name in names if not is_stray(name)]
    return kept if any(part_of(name) == "dit" for name in kept) else names


def _without_repeated_indexes(store: Store, names: list[str]) -> list[str]:
    """A release may list the same shards under both index names; that is one model, not two."""
    indexes = [name for name in names if name.endswith(INDEX) and part_of(name) == "dit"]
    if len(indexes) < 2:
        return names
    distinct = {tuple(Found(store, index).files()): index for index in indexes}
    return [name for name in names if name not in indexes or name in distinct.values()]


def _find_config(dit: Found) -> Path | None:
    """The DiT's config.json, if it has one. One that is a relative's is an error."""
    for name in (dit.beside("config.json"), "config.json"):
        if name in dit.store.names:
            path = dit.store.fetch(name)
            refuse_by_config(dit.store, read_json(path), path)
            return path
    return None


def _find_assets(dit: Found, assets: Sequence[Store]) -> dict[str, Found]:
    """The tokenizer, and every component but the DiT. Only what is required is looked for in the 14B release."""
    for store in assets:
        _require_an_asset(store)
    given = [*assets, dit.store]
    shared = [Repository(SHARED_ASSETS, None, dit.store.layout)] if isinstance(dit.store, Repository) else []
    found = {}
    for part in (*(part for part in COMPONENTS if part != "dit"), "tokenizer"):
        required = part in UPSTREAM_NAMES
        if asset := _find_asset(part, given + shared if required else given, dit):
            found[part] = asset
        elif required:
            raise CheckpointError(
                f"The {title_of(part)} ({UPSTREAM_NAMES[part]}) is missing from "
                f"{' and from '.join(map(str, given + shared))}. Give --assets a folder that has it, or download it "
                f"with `--assets {SHARED_ASSETS}`. `port convert` takes --assets more than once."
            )
    return found


def _require_an_asset(store: Store) -> None:
    """What the user gave must not be passed over, in silence, for another file."""
    names = [store.chosen] if store.chosen and store.fetch(store.chosen).is_file() else store.names
    if not any(part_of(name) not in (None, "dit") or choose("tokenizer", [name], store) for name in names):
        raise CheckpointError(
            f"--assets {store} is not, and does not hold, a VAE, text encoder or tokenizer.json. They are told by "
            "name: put a VAE in vae/ or give it vae in its name, and a text encoder in text_encoder/ or give it t5."
        )


def _find_asset(part: str, stores: Sequence[Store], dit: Found) -> Found | None:
    """A file that was named comes before any that is only found."""
    for named in (True, False):
        for store in stores:
            names = [store.chosen] if named else store.names
            if name := choose(part, [name for name in names if not _is_gguf_dit(store, name, dit)], store):
                return Found(store, name)
    return None


def _is_gguf_dit(store: Store, name: str, dit: Found) -> bool:
    """A DiT that was given by its path may have a name that passes for a text encoder's."""
    is_local_gguf = isinstance(store, Folder) and name.lower().endswith(".gguf")
    return is_local_gguf and bool(dit.store.chosen) and store.fetch(name) == dit.path()


def _read_dit(found: Found, config: Path | None) -> Network[DiTConfig]:
    """Sizes come from the shapes. config.json adds what shapes cannot tell: `ssm`, the heads, a lost last block."""
    stated = read_json(config) if config else {}
    network = DIT.read(found.read(), found.path(), stated)
    sizes, layers = network.config, stated.get("num_layers")
    if stated.get("dim", sizes.dim) != sizes.dim:
        _log.warning("%s describes a model of another width; the sizes are taken from the weights.", config)
    elif stated.get("num_heads", sizes.heads) != sizes.heads:
        raise CheckpointError(f"{config} is not a supported model: its heads are not {HEAD_DIM} wide. {SUPPORTED}")
    elif isinstance(layers, int) and layers > sizes.layers:
        raise CheckpointError(
            f"{found.path()} lacks blocks.{sizes.layers}, though {config} gives {layers} blocks. {OTHER_NETWORK}"
        )
    return network


def _require_fitting_text_encoder(text: TextConfig, dit: DiTConfig, path: Path) -> None:
    advice = f"Use umT5-XXL, which the DiT was trained with: {UPSTREAM_NAMES['text']} or a copy of it."
    if text.shared_positions:
        raise CheckpointError(
            f"{path} is a T5 or mT5, like the t5xxl of Flux and SD3, and not a umT5: it has one position table for "
            f"all blocks, and so lacks blocks.1.pos_embedding.embedding.weight. {advice}"
        )
    if text.dim != dit.text_dim:
        raise CheckpointError(
            f"{path} is {text.dim} wide, but the DiT's text_embedding.0.weight has a shape for width "
            f"{dit.text_dim}. {advice}"
        )


def _needed_tokens(text: TextConfig, store: Store) -> int:
    """The fewest tokens that the encoder's own tokenizer can have.

    An embedding has some spare rows: half of a toy model's, but only 84 of umT5's, where mT5's tokenizer would leave
    6,284. Synthetic weights of every size come with the tiny model's tokenizer.
    """
    ours = isinstance(store, Folder) and ((store.root / SYNTHETIC.manifest).is_file() or is_ported(store.root))
    rows = min(text.vocab, PRESETS["tiny"].text.vocab) if ours else text.vocab
    return max(rows // 3, rows - 1024)
