"""Each op, declared once. `port verify`, `port bench` and the tests all read these declarations.

To add an op, write its kernel under layers/, its call in port/ops and its PyTorch twin in port/reference/library.py.
Then assign its `OpSpec` to a name in any module of this package.
"""

import functools
import importlib
import pkgutil

from port.specs.spec import OpSpec


@functools.cache
def all_specs() -> tuple[OpSpec, ...]:
    modules = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]
    found = (value for module in modules for value in vars(module).values() if isinstance(value, OpSpec))
    return tuple(dict.fromkeys(found))
