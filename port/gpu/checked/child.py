"""Runs the self-check in a child process, and outlives its crashes and hangs.

The child reads a pickled `Job`, and writes one JSON array for each event:

    ["ready"]                   Python is up, and the driver comes next
    ["compiling"]               several kernels compile at once
    ["running", name]           what goes wrong now is this kernel's fault
    ["found", findings]         all that is known so far
    ["done"]
    ["postponed", why, memory]  it could not check now, which says nothing about the driver
"""

import contextlib
import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

from port.errors import DeviceError, OutOfMemoryError
from port.gpu.checked.findings import Findings, Setup, Use, Verdict
from port.gpu.hardware import Hardware, MatrixShape

COMMAND = [sys.executable, "-P", "-m", "port.selfcheck"]
PATIENCE = 90.0  # seconds between two events. Intel's compiler takes ten for a kernel that spills.
_MOST_CHILDREN = 5
_FROM_OUTSIDE = ("SIGINT", "SIGTERM", "SIGKILL", "SIGHUP")


@dataclass(frozen=True)
class Job:
    runtime: str
    gpu: tuple[object, ...]  # `Adapter.identity`
    hardware: Hardware  # as the parent knows it, which may have asked both runtimes
    matrix: MatrixShape | None
    findings: Findings
    wanted: Sequence[tuple[Use, object]] | None  # None asks for the survey
    timed: bool
    thorough: bool  # whether a CPU's survey has every type of operand
    serial: bool = False  # whether kernels compile one by one, so that a crash has a culprit


def examine(
    setup: Setup,
    known: Findings,
    wanted: Sequence[tuple[Use, object]] | None = None,
    *,
    timed: bool = False,
    thorough: bool = False,
) -> Findings:
    """`known`, and verdicts on the `wanted` tiles or else the survey's. A new child goes on where one has died."""
    adapter = setup.adapter
    job = Job(adapter.runtime, adapter.identity, adapter.hardware, setup.matrix, known, wanted, timed, thorough)
    for _ in range(_MOST_CHILDREN):
        findings, (event, *details), death = _run(job)
        if event == "done":
            return findings
        if event == "running":
            findings.kernels[details[0]] = Verdict(fault=death)
        elif event == "ready":
            break
        job = replace(job, findings=findings, serial=job.serial or event == "compiling")
    return findings.model_copy(update={"surveyed": True, "unusable": f"the driver keeps failing: it {death}"})


def _run(job: Job) -> tuple[Findings, list[Any], str]:
    """What one child found, its last event, and how it ended."""
    findings, last = job.findings.model_copy(deep=True), ["starting"]
    with tempfile.TemporaryFile() as log, _started(job, log) as child:
        try:
            for event in _events(child):
                if event[0] == "found":
                    findings = Findings.model_validate(event[1])
                else:
                    last = event
            status: int | None = child.wait(PATIENCE)
        except (queue.Empty, subprocess.TimeoutExpired):
            status = None
        log.seek(0)
        said = log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
    death = _cause(status) + (f" ({said})" if said else "")
    if last[0] == "postponed":
        raise (OutOfMemoryError if last[2] else DeviceError)(f"The self-check could not run. {last[1]}")
    if last[0] == "starting" or (last[0] != "done" and _signal_of(status) in _FROM_OUTSIDE):
        raise DeviceError(f"The self-check's process {death}. Run the command again.")
    return findings, last, death


@contextlib.contextmanager
def _started(job: Job, log: IO[bytes]) -> Iterator["subprocess.Popen[bytes]"]:
    """The child imports what this process does, whatever the current folder holds."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with tempfile.TemporaryFile() as request:
        pickle.dump(job, request)
        request.seek(0)
        child = subprocess.Popen(COMMAND, stdin=request, stdout=subprocess.PIPE, stderr=log, env=environment)
    try:
        yield child
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one that is stuck in its driver may never end
            child.wait(5)


def _events(child: "subprocess.Popen[bytes]") -> Iterator[list[Any]]:
    """Raises `queue.Empty` if the child falls silent."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def forward() -> None:
        assert child.stdout
        with child.stdout:
            for line in child.stdout:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=forward, daemon=True).start()
    while (line := lines.get(timeout=PATIENCE)).endswith(b"\n"):
        if line.startswith(b'["'):  # a site's start-up code may print too
            yield json.loads(line)


def _signal_of(status: int | None) -> str | None:
    return next((known.name for known in signal.Signals if status == -known), None)


def _cause(status: int | None) -> str:
    if status is None:
        return f"hung for {PATIENCE:.0f} s"
    return f"ended with {_signal_of(status) or f'status {status}'}"
