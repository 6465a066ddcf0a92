"""Every tensor's name and shape, given the model's sizes. Synthesis and validation both read these tables."""

from port.checkpoint.weights import Shape
from port.config import LATENT_CHANNELS, DiTConfig, ModelConfig, SsmConfig, TextConfig, VaeConfig

Shapes = dict[str, Shape]

INPUT_CHANNELS = 36
RAY_FEATURES = 1536
TIME_FEATURES = 256
POSITION_BUCKETS = 32


def model_shapes(config: ModelConfig) -> dict[str, Shapes]:
    return {"dit": dit_shapes(config.dit), "text": text_shapes(config.text), "vae": vae_shapes(config.vae)}


def dit_shapes(config: DiTConfig) -> Shapes:
    dim = config.dim
    shapes = {
        **_layer("patch_embedding", dim, INPUT_CHANNELS, 1, 2, 2),
        **_layer("patch_embedding_wancamctrl", dim, RAY_FEATURES),
        **_layer("c2ws_hidden_states_layer1", dim, dim),
        **_layer("c2ws_hidden_states_layer2", dim, dim),
        **_layer("text_embedding.0", dim, config.text_dim),
        **_layer("text_embedding.2", dim, dim),
        **_layer("time_embedding.0", dim, TIME_FEATURES),
        **_layer("time_embedding.2", dim, dim),
        **_layer("time_projection.1", 6 * dim, dim),
    }
    for index in range(config.layers):
        shapes |= _under(f"blocks.{index}", _dit_block(config, config.ssm if index in config.ssm_blocks else None))
    return shapes | {"head.modulation": (1, 2, dim)} | _layer("head.head", 4 * LATENT_CHANNELS, dim)


def _dit_block(config: DiTConfig, ssm: SsmConfig | None) -> Shapes:
    dim = config.dim
    return {
        "modulation": (1, 6, dim),
        **(_under("ssm", _mixer(dim, ssm)) if ssm else _under("self_attn", _attention(dim))),
        "norm3.weight": (dim,),
        "norm3.bias": (dim,),
        **_under("cross_attn", _attention(dim)),
        **_layer("ffn.0", config.ffn_dim, dim),
        **_layer("ffn.2", dim, config.ffn_dim),
        **_layer("cam_injector_layer1", dim, dim),
        **_layer("cam_injector_layer2", dim, dim),
        **_layer("cam_scale_layer", dim, dim),
        **_layer("cam_shift_layer", dim, dim),
    }


def _attention(dim: int) -> Shapes:
    projections = {name: shape for letter in "qkvo" for name, shape in _layer(letter, dim, dim).items()}
    return projections | {"norm_q.weight": (dim,), "norm_k.weight": (dim,)}


def _mixer(dim: int, ssm: SsmConfig) -> Shapes:
    inner = ssm.expand * dim
    heads = inner // ssm.head_dim
    convolved = inner + 2 * ssm.groups * ssm.state
    return {
        "in_proj.weight": (inner + convolved + heads, dim),
        **_layer("conv1d", convolved, 1, ssm.conv),
        "dt_bias": (heads,),
        "A_log": (heads,),
        "D": (heads,),
        "norm.weight": (inner,),
        "out_proj.weight": (dim, inner),
    }


def text_shapes(config: TextConfig) -> Shapes:
    dim, inner = config.dim, config.heads * config.head_dim
    shapes: Shapes = {"token_embedding.weight": (config.vocab, dim)}
    for index in range(config.layers):
        block: Shapes = {
            "norm1.weight": (dim,),
            **{f"attn.{letter}.weight": (inner, dim) for letter in "qkv"},
            "attn.o.weight": (dim, inner),
            "norm2.weight": (dim,),
            "ffn.gate.0.weight": (config.ffn_dim, dim),
            "ffn.fc1.weight": (config.ffn_dim, dim),
            "ffn.fc2.weight": (dim, config.ffn_dim),
        }
        if index == 0 or not config.shared_positions:
            block["pos_embedding.embedding.weight"] = (POSITION_BUCKETS, config.heads)
        shapes |= _under(f"blocks.{index}", block)
    return shapes | {"norm.weight": (dim,)}


def vae_shapes(config: VaeConfig) -> Shapes:
    return {
        **_under("encoder", _encoder(config.dim)),
        **_layer("conv1", 2 * LATENT_CHANNELS, 2 * LATENT_CHANNELS, 1, 1, 1),
        **_layer("conv2", LATENT_CHANNELS, LATENT_CHANNELS, 1, 1, 1),
        **_under("decoder", _decoder(config.dim)),
    }


def _encoder(d: int) -> Shapes:
    layers = [
        *(_res(d, d), _res(d, d), _resample(d, d)),
        *(_res(d, 2 * d), _res(2 * d, 2 * d), _resample(2 * d, 2 * d, time=2 * d)),
        *(_res(2 * d, 4 * d), _res(4 * d, 4 * d), _resample(4 * d, 4 * d, time=4 * d)),
        *(_res(4 * d, 4 * d), _res(4 * d, 4 * d)),
    ]
    stem = _layer("conv1", d, 3, 3, 3, 3)
    return stem | _sequence("downsamples", layers) | _middle(4 * d) | _head(4 * d, 2 * LATENT_CHANNELS)


def _decoder(d: int) -> Shapes:
    wide = _res(4 * d, 4 * d)
    layers = [
        *(wide, wide, wide, _resample(4 * d, 2 * d, time=8 * d)),
        *(_res(2 * d, 4 * d), wide, wide, _resample(4 * d, 2 * d, time=8 * d)),
        *[_res(2 * d, 2 * d)] * 3,
        _resample(2 * d, d),
        *[_res(d, d)] * 3,
    ]
    stem = _layer("conv1", 4 * d, LATENT_CHANNELS, 3, 3, 3)
    return stem | _middle(4 * d) | _sequence("upsamples", layers) | _head(d, 3)


def _res(inputs: int, outputs: int) -> Shapes:
    return {
        "residual.0.gamma": (inputs, 1, 1, 1),
        **_layer("residual.2", outputs, inputs, 3, 3, 3),
        "residual.3.gamma": (outputs, 1, 1, 1),
        **_layer("residual.6", outputs, outputs, 3, 3, 3),
        **(_layer("shortcut", outputs, inputs, 1, 1, 1) if inputs != outputs else {}),
    }


def _resample(inputs: int, outputs: int, time: int = 0) -> Shapes:
    return _layer("resample.1", outputs, inputs, 3, 3) | (_layer("time_conv", time, inputs, 3, 1, 1) if time else {})


def _middle(width: int) -> Shapes:
    attention: Shapes = {
        "norm.gamma": (width, 1, 1),
        **_layer("to_qkv", 3 * width, width, 1, 1),
        **_layer("proj", width, width, 1, 1),
    }
    return _sequence("middle", [_res(width, width), attention, _res(width, width)])


def _head(inputs: int, outputs: int) -> Shapes:
    return {"head.0.gamma": (inputs, 1, 1, 1), **_layer("head.2", outputs, inputs, 3, 3, 3)}


def _layer(name: str, *weight: int) -> Shapes:
    return {f"{name}.weight": weight, f"{name}.bias": weight[:1]}


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _sequence(prefix: str, layers: list[Shapes]) -> Shapes:
    return {f"{prefix}.{index}.{name}": shape for index, layer in enumerate(layers) for name, shape in layer.items()}
