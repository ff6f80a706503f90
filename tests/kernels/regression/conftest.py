from functools import partial

import pytest

from sensorfit_kernels import Diffusion, Pooled


@pytest.fixture(params=[Pooled, partial(Diffusion, shared="all")], ids=["pooled", "diffusion"])
def make(request):
    """Either kind's constructor, with default settings."""
    return request.param
