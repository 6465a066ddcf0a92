"""Models for `port compile examples/models.py:NAME`. Each function returns a module and its example inputs.

The first four are trained, and come from the Hugging Face Hub; with `trained=False` they have seeded weights of the
same size. The others are small and seeded. The compiler knows nothing of any of them.
"""

from typing import Any

import torch
from torch import nn

Example = tuple[nn.Module, tuple[Any, ...], dict[str, Any]]


def seeded(model_class: Any, *args: Any, **config: Any) -> nn.Module:
    """A weight that starts as a constant, such as a gate of 0, is moved off it, since it would hide what it scales."""
    torch.manual_seed(0)
    model: nn.Module = model_class(*args, **config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.add_(
                torch.randn_like(weight), alpha=0.1 * min(1, 3 / weight[0].numel() ** 0.5 if weight.ndim else 1)
            )
    return model


def _from_hub(model_class: Any, name: str, trained: bool, **config: Any) -> nn.Module:
    torch.manual_seed(0)
    return model_class.from_pretrained(name) if trained else seeded(model_class, model_class.config_class(**config))


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cpu", generator=torch.Generator().manual_seed(len(shape) + shape[-1])).to(
        torch.get_default_device()
    )


def _tokens(count: int, vocabulary: int) -> torch.Tensor:
    return torch.randint(vocabulary, (1, count), generator=torch.Generator().manual_seed(0))


def dinov2(size: int = 56, trained: bool = True, **config: Any) -> Example:
    from transformers import Dinov2Model

    config = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518} | config
    return _from_hub(Dinov2Model, "facebook/dinov2-small", trained, **config), (_noise(1, 3, size, size),), {}


def resnet50(size: int = 64, trained: bool = True, **config: Any) -> Example:
    from transformers import ResNetForImageClassification

    model = _from_hub(ResNetForImageClassification, "microsoft/resnet-50", trained, num_labels=1000, **config)
    if not trained:  # a batch norm's statistics keep the values in range, as a trained one's do
        for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = 1.0
        model.train()(_noise(4, 3, size, size))
    return model.eval(), (_noise(1, 3, size, size),), {}


def gpt2(size: int = 16, trained: bool = True, **config: Any) -> Example:
    from transformers import GPT2LMHeadModel

    model: Any = _from_hub(GPT2LMHeadModel, "openai-community/gpt2", trained, **config)
    return model, (_tokens(size, model.config.vocab_size),), {"use_cache": False}


def whisper(size: int = 200, trained: bool = True, **config: Any) -> Example:
    """Whisper-tiny's encoder, cut to `size` frames of the 3000 that it was trained on."""
    from transformers import WhisperModel

    whole: Any = _from_hub(WhisperModel, "openai/whisper-tiny", trained, **config)
    encoder, positions = whole.encoder, whole.encoder.embed_positions.weight[: size // 2]
    encoder.embed_positions, encoder.config.max_source_positions = nn.Embedding.from_pretrained(positions), size // 2
    return encoder, (_noise(1, 80, size) / 2,), {}


def sana_wm(size: tuple[int, int, int] = (3, 4, 4), **config: Any) -> Example:
    """Two blocks, one with the recurrence and one with softmax, and a camera that turns as it moves forward."""
    from diffusers import SanaWMTransformer3DModel

    small = {"in_channels": 8, "hidden_size": 64, "num_attention_heads": 2, "linear_head_dim": 32}
    config = small | {"num_layers": 2, "softmax_every_n": 2, "caption_channels": 24} | config
    frames, height, width = size
    poses = torch.eye(4).repeat(frames, 1, 1)
    angles = 0.1 * torch.arange(frames)
    poses[:, 0, 0] = poses[:, 2, 2] = angles.cos()
    poses[:, 0, 2], poses[:, 2, 0], poses[:, 2, 3] = angles.sin(), -angles.sin(), 2 * angles
    lens = torch.tensor([width, width, width / 2, height / 2]).expand(frames, 4)
    inputs = {
        "hidden_states": _noise(1, config["in_channels"], *size),
        "timestep": torch.linspace(0, 900, frames).reshape(1, 1, frames),
        "encoder_hidden_states": _noise(1, 1, 12, config["caption_channels"]),
        "encoder_attention_mask": torch.arange(12)[None] < 9,
        "camera_conditions": torch.cat([poses.flatten(1), lens], 1)[None],
        "chunk_plucker": _noise(1, 48, *size),
    }
    return seeded(SanaWMTransformer3DModel, **config), (), inputs


def wan() -> Example:
    from diffusers import WanTransformer3DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "text_dim": 32, "freq_dim": 32, "ffn_dim": 64}
    model = seeded(WanTransformer3DModel, in_channels=4, out_channels=4, num_layers=2, **sizes)
    return model, (_noise(1, 4, 2, 8, 8), torch.tensor([500]), _noise(1, 12, 32)), {}


class _Decoder(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, latents: torch.Tensor) -> Any:
        return self.vae.decode(latents).sample


def wan_vae() -> Example:
    from diffusers import AutoencoderKLWan

    vae = seeded(AutoencoderKLWan, base_dim=8, z_dim=16, dim_mult=[1, 2, 2, 2], num_res_blocks=1)
    return _Decoder(vae), (_noise(1, 16, 2, 2, 3),), {}


def cosmos() -> Example:
    from diffusers import CosmosTransformer3DModel

    sizes = {"num_attention_heads": 2, "attention_head_dim": 24, "text_embed_dim": 32, "adaln_lora_dim": 16}
    sizes |= {"max_size": (4, 16, 16), "concat_padding_mask": False}  # the mask would need torchvision
    model = seeded(CosmosTransformer3DModel, in_channels=4, out_channels=4, num_layers=2, **sizes)
    inputs = _noise(1, 4, 2, 8, 8), torch.tensor([0.7]), _noise(1, 12, 32)
    return model, inputs, {"fps": 24, "attention_mask": torch.arange(12)[None] < 9}


def mamba2() -> Example:
    from transformers import Mamba2Config, Mamba2ForCausalLM

    sizes = {"hidden_size": 32, "num_heads": 4, "head_dim": 16, "state_size": 16, "n_groups": 2, "chunk_size": 8}
    model = seeded(Mamba2ForCausalLM, Mamba2Config(vocab_size=100, num_hidden_layers=2, **sizes))
    return model, (_tokens(20, 100),), {}
