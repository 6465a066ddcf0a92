"""What a checkpoint of LingBot-World is once it is open, wherever it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from port.checkpoint import Weights
from port.checkpoint.components import Component, Network, Networks
from port.models.lingbot.checkpoint.dit import DIT
from port.models.lingbot.config import ModelConfig, Settings
from port.models.lingbot.inputs.trained import read_trained
from port.models.t5.checkpoint import T5_ENCODER
from port.models.taehv.checkpoint import TAEHV, TinyWeights
from port.models.wan_vae.checkpoint import WAN_VAE

# What a checkpoint is made of. Another network is one more entry, declared as optional: it is then found in a
# release or among the assets, converted, checked, and opened into `Checkpoint.extras`.
COMPONENTS: dict[str, Component[Any]] = {"dit": DIT, "text": T5_ENCODER, "vae": WAN_VAE, "tiny": TAEHV}


@dataclass(frozen=True)
class Checkpoint:
    """The three networks under upstream's names and shapes, each tensor in f32, f16 or bf16 and read on demand."""

    name: str
    config: ModelConfig
    defaults: Settings
    dit: Weights
    text: Weights
    vae: Weights
    tokenizer: Path
    fingerprint: str
    example: Path | None = None
    extras: Networks = field(default_factory=dict)  # the optional components that it has
    decoder: TinyWeights | None = None  # what runs decode with, in place of the VAE's decoder

    def __post_init__(self) -> None:
        vars(self)["defaults"] = self.defaults.as_defaults(one_size=read_trained(self.example).size is not None)

    @classmethod
    def of(
        cls,
        name: str,
        networks: Networks,
        defaults: Settings | None,
        tokenizer: Path,
        fingerprint: str,
        example: Path | None = None,
    ) -> "Checkpoint":
        """What `defaults` leaves out is as published."""
        dit, text, vae = networks["dit"], networks["text"], networks["vae"]
        config = ModelConfig(dit.config, text.config, vae.config)
        defaults = (defaults or Settings()).over(published_defaults(config))
        extras = {part: network for part, network in networks.items() if network.component.optional}
        return cls(
            name, config, defaults, dit.weights, text.weights, vae.weights, tokenizer, fingerprint, example, extras
        )

    @property
    def parts(self) -> dict[str, Weights]:
        return {"dit": self.dit, "text": self.text, "vae": self.vae}

    @property
    def networks(self) -> Networks:
        parts = self.parts
        required = {part: Network(COMPONENTS[part], getattr(self.config, part), parts[part]) for part in parts}
        return {**required, **self.extras}


def published_defaults(config: ModelConfig) -> Settings:
    """The settings of upstream's published example; only the shift depends on the release."""
    return Settings(shift=10.0 if config.dit.dim == 5120 else 5.0).over(Settings())
