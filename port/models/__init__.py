"""One folder a model, with all that is particular to it. The toolkit never imports one; `cli`, `play`, `batch` and
`gym` do.

To add a model, add its folder (`mamba` is a small one to copy). If it has stages of its own, list it in `MODELS`.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from port.verify.stage import AnyStage

MODELS = ("lingbot", "mamba", "taehv")


def model_stages() -> list["AnyStage"]:
    """The `STAGES` in each model's `stages` module, for `port dump-goldens` and `port verify`."""
    return [stage for model in MODELS for stage in pkgutil.resolve_name(f"{__name__}.{model}.stages:STAGES")]
