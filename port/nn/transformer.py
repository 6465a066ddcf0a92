"""The plain pre-norm transformer block of ViT and its kin, with the weight names of `timm`."""

from port.gpu import Tensor
from port.nn.layers import Linear, Mlp
from port.nn.loader import Loader
from port.ops.attention import attention
from port.ops.elementwise import permute
from port.ops.norm import layer_norm


def weight_shapes(width: int, hidden: int) -> dict[str, tuple[int, ...]]:
    """Each layer's `weight`. Every layer also has a `bias`, as long as the weight's first axis."""
    return {
        "norm1": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "norm2": (width,),
        "mlp.fc1": (hidden, width),
        "mlp.fc2": (width, hidden),
    }


class LayerNorm:
    """Its result is the operand of a product, and has that type."""

    def __init__(self, w: Loader) -> None:
        self.weight, self.bias, self.dtype = w.vector("weight"), w.vector("bias"), w.dtype

    def __call__(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, dtype=self.dtype)


class TransformerBlock:
    def __init__(self, w: Loader, heads: int) -> None:
        self.heads = heads
        self.norm1, self.norm2 = LayerNorm(w.at("norm1")), LayerNorm(w.at("norm2"))
        self.qkv, self.proj = Linear(w.at("attn"), "qkv"), Linear(w.at("attn"), "proj")
        self.mlp = Mlp(w.at("mlp"), "gelu", "fc1", "fc2")

    def __call__(self, x: Tensor) -> Tensor:
        """f32 [tokens, width], in and out. Every token sees every other."""
        qkv = permute(self.qkv(self.norm1(x)).reshape(len(x), 3, self.heads, -1), (1, 0, 2, 3))
        x = self.proj(attention(qkv[0], qkv[1], qkv[2]).reshape(*x.shape), residual=x)
        return self.mlp(self.norm2(x), residual=x)
