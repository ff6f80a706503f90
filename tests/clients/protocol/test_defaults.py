import pytest

from sensorfit.protocol.specs import parse_spec
from sensorfit.protocol.specs.defaults import regression_spec


@pytest.mark.parametrize(
    ("features", "given", "kind"),
    [
        (3, {}, "pooled"),
        (256, {"memory": 500, "kind": None}, "pooled"),
        (257, {}, "diffusion"),
        (3, {"shared": ["f0"]}, "diffusion"),
        (3, {"step_size": 0.01, "memory": 500}, "diffusion"),
        (3, {"kind": "diffusion"}, "diffusion"),
    ],
)
def test_a_network_is_pooled_unless_a_field_or_its_size_calls_for_diffusion(features, given, kind):
    assert parse_spec(regression_spec([f"f{i}" for i in range(features)], given)).kind == kind
