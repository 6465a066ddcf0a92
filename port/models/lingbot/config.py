"""The sizes of a model and the settings of a run: plain data, shared by the port and the reference."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from port.errors import InputError
from port.models.mamba.config import SsmConfig
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig

HEAD_DIM = 128
TEXT_ROWS = 512
FPS = 16

CleanPass = Literal["all", "newest"]
Quality = Literal["full", "balanced", "fast"]


@dataclass(frozen=True)
class DiTConfig:
    """The diffusion transformer. Blocks listed in `ssm_blocks` have `ssm.*` in place of `self_attn.*`."""

    dim: int
    ffn_dim: int
    layers: int
    text_dim: int
    ssm: SsmConfig | None = None
    ssm_blocks: tuple[int, ...] = ()

    @property
    def heads(self) -> int:
        return self.dim // HEAD_DIM


@dataclass(frozen=True)
class ModelConfig:
    dit: DiTConfig
    text: TextConfig
    vae: VaeConfig


class _Default:
    """Marks a value that a quality may replace. It is on the value, to survive `dataclasses.replace` and pickling."""


class _LeftOut(_Default):
    """Marks a published default, which the checkpoint's replaces too."""


class _DefaultInt(_Default, int): ...


class _DefaultStr(_Default, str): ...


class _Int(_LeftOut, int): ...


class _Float(_LeftOut, float): ...


class _Str(_LeftOut, str): ...


class _Tuple(_LeftOut, tuple[int, ...]): ...


_ALL: Any = _Str("all")

# Best first. `full` is the checkpoint's own defaults. The others are the cuts that gustn9609/specwm tried on the
# released weights; by its evidence, a sink under 6, frames under 576 pixels wide and fewer than three steps are bad.
QUALITIES: dict[Quality, dict[str, Any]] = {
    "full": {},
    "balanced": {"max_area": 270_336, "chunk_size": 3, "window": 12, "sink": 6, "clean_pass": "newest"},
    "fast": {"max_area": 184_320, "chunk_size": 3, "window": 12, "sink": 6, "clean_pass": "newest"},
}


@dataclass(frozen=True)
class Settings:
    """How a clip is sized and sampled. `window` and `sink` count latent frames; a window of -1 means none.

    A field that is left out takes the `quality`'s value in a run, or else the checkpoint's. Here it reads as the
    quality's, or else as its published default.
    """

    max_area: int = _Int(480 * 832)
    frames: int = _Int(81)
    chunk_size: int = _Int(4)
    window: int = _Int(18)
    sink: int = _Int(6)
    shift: float = _Float(5.0)
    timestep_indices: tuple[int, ...] = _Tuple((0, 250, 500, 750))
    clean_pass: CleanPass = _ALL
    quality: Quality | None = None

    def __post_init__(self) -> None:
        if self.quality not in (None, *QUALITIES):
            raise InputError(f"There is no quality {self.quality!r}; choose {', '.join(QUALITIES)}.")
        indices: Any = self.timestep_indices
        if isinstance(indices := indices.tolist() if hasattr(indices, "tolist") else indices, list | range):
            vars(self)["timestep_indices"] = tuple(indices)
        for name in QUALITIES["fast"]:
            if isinstance(value := getattr(self, name), _LeftOut):
                vars(self)[name] = type(value)(self._rung.get(name, getattr(Settings, name)))  # type: ignore[call-arg]

    @property
    def _rung(self) -> dict[str, Any]:
        return QUALITIES[self.quality or "full"]

    def given(self) -> dict[str, Any]:
        """The fields that were not left out."""
        given = {name: value for name, value in vars(self).items() if not isinstance(value, _LeftOut)}
        return {name: value for name, value in given.items() if name != "quality" or value}

    def without(self, name: str) -> "Settings":
        return Settings(**{key: value for key, value in self.given().items() if key != name})

    def over(self, defaults: "Settings") -> "Settings":
        """With nothing left out: what is not given here is that of the quality, or else of `defaults`."""
        values = vars(defaults) | self.given() | {"quality": self.quality}
        values |= {name: value for name, value in self._rung.items() if isinstance(values[name], _Default)}
        plain: dict[str, Any] = {name: _plain(value) for name, value in values.items()}
        return Settings(**plain)

    def as_defaults(self, one_size: bool) -> "Settings":
        """These as a checkpoint's, which a quality replaces. A model that knows only `one_size` of frame keeps it."""
        names = [name for name in QUALITIES["fast"] if not (one_size and name == "max_area")]
        marked: dict[str, Any] = {name: _as_default(getattr(self, name)) for name in names}
        return replace(self, **marked, quality=None)

    def slots(self, latent_frames: int) -> int:
        """The latent frames that the cache holds in a clip of this length."""
        return latent_frames if self.window < 0 else min(self.window, latent_frames)

    def cleans_newest(self, dit: DiTConfig) -> bool:
        """Whether the clean pass leaves frames out. State-space blocks commit their state in it, so they need all."""
        return self.clean_pass == "newest" and self.chunk_size > 1 and not dit.ssm_blocks


def _plain(value: Any) -> Any:
    return type(value).__bases__[-1](value) if isinstance(value, _Default) else value


def _as_default(value: int | str) -> int | str:
    return _DefaultStr(value) if isinstance(value, str) else _DefaultInt(value)
