"""The formulas that are easily taken for one another, each by the words that name it in a cause."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

_HEAD_WIDTHS = (256, 128, 96, 80, 64, 32, 16, 8)
_LAST_TERMS = 5  # q, k and v, and perhaps the norms of two


def activations(x: np.ndarray) -> dict[str, np.ndarray]:
    def sigmoid(x: np.ndarray) -> np.ndarray:
        return np.asarray(0.5 + 0.5 * np.tanh(x / 2))

    return {
        "no activation": x,
        "ReLU": np.maximum(x, 0),
        "SiLU": x * sigmoid(x),
        "GELU": x * (0.5 + 0.5 * np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))),
        "GELU's tanh approximation": x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
        "quick GELU": x * sigmoid(1.702 * x),
        "a sigmoid": sigmoid(x),
        "tanh": np.tanh(x),
    }


def attention_operands(terms: Sequence[np.ndarray], shape: tuple[int, ...]) -> Iterator[Sequence[np.ndarray]]:
    """What may be q, k and v for a result of this shape, as [tokens, channels] of its first batch entry."""
    width, recent = shape[-1], [term for term in terms if term.ndim == len(shape) > 1][-_LAST_TERMS:]
    matrices = [term[(0,) * (term.ndim - 2)] for term in recent if term.size]
    fused = (np.split(matrix, 3, axis=1) for matrix in matrices if matrix.shape[1] == 3 * width)
    apart = itertools.permutations([matrix for matrix in matrices if matrix.shape[1] == width], 3)
    return ((q, k, v) for q, k, v in itertools.chain(fused, apart) if len(q) == shape[-2] and len(k) == len(v))


def attentions(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> dict[str, np.ndarray]:
    """For the first few queries, which may be all that `q` holds."""
    found, channels = {}, q.shape[1]
    for width in (width for width in _HEAD_WIDTHS if channels % width == 0):
        query, key, value = (x.astype(np.float32).reshape(len(x), -1, width).swapaxes(0, 1) for x in (q, k, v))
        scores = query @ key.swapaxes(1, 2)
        scales = {
            f"1/sqrt({width})": width**-0.5,
            "1": 1,
            f"1/{width}": 1 / width,
            f"1/sqrt({channels})": channels**-0.5,
        }
        masks = {"no mask": 0, "a causal mask": np.triu(np.full(scores.shape[1:], -np.inf, np.float32), 1)}
        for (scale, factor), (mask, bias) in itertools.product(scales.items(), masks.items()):
            logits = scores * factor + bias
            weights = np.exp(logits - logits.max(-1, keepdims=True))
            mixed = weights @ value / weights.sum(-1, keepdims=True)
            found[f"heads of {width}, the scale {scale} and {mask}"] = mixed.swapaxes(0, 1).reshape(q.shape)
    return found
