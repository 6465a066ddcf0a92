"""Sees the output of each large layer, to name the first that is not finite."""

from collections.abc import Callable

import numpy as np

from port.errors import NonFiniteError
from port.gpu import Array, Device, Tensor
from port.ops.elementwise import mark_non_finite

_NONE = np.array([0xFFFFFFFF], np.uint32)


class Findings:
    """The layers that have been watched and not yet checked, and the index of the first that was not finite."""

    def __init__(self, device: Device) -> None:
        self.first = device.upload(_NONE)
        self.seen: list[str] = []


class Monitor:
    """The check runs on the GPU, so a healthy run never waits for it.

    Runs that share the networks each put their own `findings` here before they work.
    """

    def __init__(self, device: Device, advice: str = "") -> None:
        self._advice = advice
        self.findings = Findings(device)

    def watch(self, path: str, output: Tensor) -> Tensor:
        mark_non_finite(output, self.findings.first, len(self.findings.seen))
        self.findings.seen.append(path)
        return output

    def check_later(self, network: str) -> Callable[[], None]:
        """The function returned raises NonFiniteError if anything watched since the last call was not finite."""
        findings = self.findings
        check, findings.seen = self.peek(network), []
        findings.first.device.write(findings.first, _NONE)
        return check

    def peek(self, network: str) -> Callable[[], None]:
        """`check_later`, but the findings stay as they are."""
        marks, seen, advice = self.findings.first, self.findings.seen, self._advice

        def check(first: Array) -> None:
            if first[0] < len(seen):
                raise NonFiniteError(f"{network}: the output of {seen[first[0]]} is not finite. {advice}".strip())

        return marks.device.read_later(marks, check)
