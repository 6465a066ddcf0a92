"""The tokenizer, the fixed text encoder, and prompts to train on.

Words that name the same look have nearly the same embedding. Every other token points along a channel that the last
norm silences, so the DiT sees it almost as it sees padding: that is why unknown words do no harm.
"""

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import Tensor

from port.models.t5.reference import TextEncoder
from training.design import LOOKS, MODEL

ROWS = 16  # of a training prompt, the last of which is always padding
NO_LOOK = len(LOOKS)

_SPECIAL = ["<pad>", "</s>", "<s>", "<unk>"]
_LOOK_WORDS = (
    "day days daytime daylight noon midday morning afternoon sunny sunlit sunshine summer",
    "dusk sunset sunsets sundown evening twilight dawn sunrise golden afterglow gloaming",
    "night nights nighttime midnight tonight moon moonlit moonlight dark darkness stars starry aurora nocturnal",
)
WORDS_BY_LOOK = {look: words.split() for look, words in zip(LOOKS, _LOOK_WORDS, strict=True)}
_OTHER_WORDS = """a an the at in on by of and with under over through across past it is walk walking path road meadow
field grass hills mountains sky clouds sun pond balls world view bright clear calm quiet late green red blue , ."""
_VOCABULARY = [*_SPECIAL, *" ".join(_LOOK_WORDS).split(), *_OTHER_WORDS.split()]


def tokenizer() -> Tokenizer:
    made = Tokenizer(models.WordLevel({word: index for index, word in enumerate(_VOCABULARY)}, unk_token="<unk>"))
    made.add_special_tokens(_SPECIAL)
    made.normalizer = normalizers.Lowercase()
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return made


def text_encoder() -> TextEncoder:
    """The same weights on every machine, and exact in f16."""
    random = np.random.RandomState(0)  # NumPy never changes this generator's numbers
    encoder = TextEncoder(MODEL.text).requires_grad_(False)
    for name, weight in encoder.named_parameters():
        if weight.ndim == 2:
            gain = 0.03 if name.endswith(("attn.o.weight", "fc2.weight")) else 0.7
            weight.copy_(torch.tensor(random.normal(0, gain / weight.shape[1] ** 0.5, weight.shape)))
    table = random.normal(0, 0.03, (MODEL.text.vocab, MODEL.text.dim))
    table[:, 0] = 16
    for words in _LOOK_WORDS:
        rows = [_VOCABULARY.index(word) for word in words.split()]
        table[rows] += random.normal(0, 1, MODEL.text.dim)
        table[rows, 0] = 0
    encoder.token_embedding.weight.copy_(torch.tensor(table))
    encoder.norm.weight[0] = 0
    return encoder.half().float()


def encode(prompts: list[str]) -> list[Tensor]:
    encoder = text_encoder()
    return [encoder(torch.tensor(tokens.ids)) for tokens in tokenizer().encode_batch(prompts)]


def prompt_bank(random: np.random.Generator, count: int) -> Tensor:
    """Encoded prompts [looks + 1, count, ROWS, width]: for each look, and then for none."""
    prompts = []
    for look_words in (*_LOOK_WORDS, ""):
        for _ in range(count):
            words = list(random.choice([*_OTHER_WORDS.split(), *["unknown"] * 20], random.integers(ROWS - 4)))
            if look_words:
                words += list(random.choice(look_words.split(), random.choice([1, 1, 1, 2, 3])))
            prompts.append(" ".join(random.permutation(words)))
    rows = [torch.nn.functional.pad(text, (0, 0, 0, ROWS - len(text))) for text in encode(prompts)]
    return torch.stack(rows).view(NO_LOOK + 1, count, ROWS, -1)
