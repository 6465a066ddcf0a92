"""What the verifier is told about dumps of LingBot-World."""

import re

from port.verify.dump import Dump, Golden
from port.verify.traits import Traits

_HELD_IN_F32 = [
    *("text.*", "time_*", "sampler.out", "dit.out", "head.out", "head.head.out"),
    *("patch_embedding.out", "blocks.#.out", "blocks.#.cam_modulate.out"),  # the residual stream
    *(f"blocks.#.{name}.out" for name in ("*_attn", "*_attn.o", "ffn", "ffn.2", "ssm", "ssm.*")),  # added to it
]


def _how_to_look_closer(first: Golden) -> list[str]:
    """A sample of a run may lack the place where the two part."""
    if first.is_input and first.call.parent is None:
        return ["The two part in a call that is not stored. Dump both again with --chunks 0 --steps 0."]
    if (block := re.fullmatch(r"blocks\.(\d+)", first.call.module)) and not first.call.children:
        return [f"The inside of {block[0]} is not stored. Dump both again with --blocks {block[1]}."]
    return []


TRAITS = Traits(_HELD_IN_F32, "rollout", _how_to_look_closer)


def traits_of(dump: Dump) -> Traits:
    return TRAITS if dump.model else Traits()
