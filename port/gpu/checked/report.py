"""All that a bug report needs of a self-check."""

import dataclasses
import platform
import time
from typing import Any

from port.gpu.checked.choice import Choice, best_of
from port.gpu.checked.findings import software


def report(choice: Choice) -> dict[str, Any]:
    """`passed` says that every kernel tried was right. `chosen` is what runs get, and None if they are refused."""
    adapter, start = choice.adapter, time.monotonic()
    tried = choice.tried()
    chosen, hardware = best_of(tried), dataclasses.asdict(adapter.hardware)
    del hardware["vulkan_uuid"]  # it would identify the owner's card
    return {
        "passed": not any(checker.findings.unusable or checker.findings.faults for checker in tried),
        "chosen": chosen and str(chosen.setup),
        "adapter": {"name": adapter.name, "driver": adapter.driver, **hardware},
        "software": software() | {"python": platform.python_version()},
        "seconds": round(time.monotonic() - start, 2),
        "setups": [
            {
                "name": str(checker.setup),
                "runtime": checker.setup.adapter.runtime,
                "driver": checker.setup.adapter.driver,
                "matrix": checker.setup.matrix and dataclasses.asdict(checker.setup.matrix),
                **checker.findings.model_dump(exclude={"surveyed"}),
            }
            for checker in tried
        ],
    }
