import pytest

import port


@pytest.fixture
def compiled(portable_device):
    def compile_here(model, *args, precision="f32", overrides=None, **kwargs):
        return port.compile(model, args, kwargs, precision=precision, device=portable_device, overrides=overrides)

    return compile_here
