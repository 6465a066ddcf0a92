"""How much of a dump a verdict rests on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from port.verify.dump import Call, Dump, Golden, coarser


@dataclass(frozen=True)
class Coverage:
    outputs: int  # all that the dump holds
    compared: int
    enclosed: int  # not compared themselves, but computed inside a call whose output was
    inputs_compared: int
    only: Sequence[str]  # the patterns to which the user narrowed the check
    recorded_in: str  # the coarsest type in which the goldens that were compared had been computed
    lacking: Sequence[str]  # tensors that had to be compared, and were not

    @classmethod
    def of(
        cls, dump: Dump, judged: Iterable[Golden], only: Sequence[str] = (), required: Iterable[Golden] = ()
    ) -> "Coverage":
        judged = set(judged)
        outputs, inner = set(dump.outputs), enclosed_calls(judged)
        return cls(
            outputs=len(outputs),
            compared=len(outputs & judged),
            enclosed=sum(golden.call in inner for golden in outputs - judged),
            inputs_compared=len(judged - outputs),
            only=list(only),
            recorded_in=coarser(*(golden.call.outermost.precision for golden in judged)),
            lacking=[golden.name for golden in required if golden not in judged],
        )

    def describe(self) -> str:
        inputs = f", and {self.inputs_compared} of its inputs" if self.inputs_compared else ""
        scope = f" (only {', '.join(self.only)})" if self.only else ""
        enclosed = f" {self.enclosed} more lie inside modules that were compared." if self.enclosed else ""
        rest = self.outputs - self.compared - self.enclosed
        unchecked = f" Not checked: {rest}." if rest else ""
        return f"Coverage{scope}: {self.compared} of the dump's {self.outputs} outputs{inputs}.{enclosed}{unchecked}"


def enclosed_calls(judged: Iterable[Golden]) -> set[Call]:
    """The calls that ran inside one whose output was judged."""
    outer = {golden.call for golden in judged if not golden.is_input}
    return {inner for call in outer for inner in call.inside()}
