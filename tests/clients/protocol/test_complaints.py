import pytest

from sensorfit.protocol.errors import BadSpec
from sensorfit.protocol.specs import parse_spec

POOLED = {"kind": "pooled", "features": ["pm [µg]", "rh"]}
IVA = {"kind": "iva", "nodes": ["a"], "channels": 3}


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"kind": "pooled"}, "features: required, but missing"),
        (POOLED | {"features": "pm"}, "features: give a list or an integer"),
        (POOLED | {"features": 0}, "features: must be at least 1"),
        (POOLED | {"features": ["a", 1]}, "features.1: give a string"),
        (
            POOLED | {"features": [], "frozen": 0},
            "frozen: give true or false; features: has 0 items, and needs at least 1",
        ),
        (POOLED | {"ranges": {"pm [µg]": [0, 1e200]}}, "ranges.pm [µg].1: must be at most 1e+100"),
        (POOLED | {"nodes": ["a\0"]}, "nodes.0: must not hold a zero character"),
        (POOLED | {"maxWait": 1}, "maxWait: unknown field; did you mean 'max_wait'?"),
        (IVA | {"references": ["a", "a"]}, "references: 'a' is listed more than once"),
        (IVA | {"similarity": [2]}, "similarity.0: must be at most 1"),
        (IVA | {"similarity": "high"}, "similarity: give a number or 'auto' or a list"),
        (IVA | {"templates": [{"w": [1]}]}, "templates.0: w: unknown field; the fields are mixing, demixing"),
    ],
)
def test_each_faulty_field_gets_one_complaint(spec, complaint):
    with pytest.raises(BadSpec) as raised:
        parse_spec(spec)
    assert str(raised.value) == complaint


def test_a_form_is_not_named_after_its_class():
    with pytest.raises(BadSpec, match=r"^shared\.basis\.0\.0: give a number$"):
        parse_spec({"kind": "diffusion", "features": 1, "shared": {"basis": [["one"]]}})
