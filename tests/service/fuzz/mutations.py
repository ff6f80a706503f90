"""Seeded damage to valid input. Set SENSORFIT_FUZZ_SCALE to run that many times as long."""

import math
import os

SCALE = int(os.environ.get("SENSORFIT_FUZZ_SCALE", 1))

_NODES = {"nodes": ["a", "b"]}
_FEATURES = {"features": ["pm", "rh"]}
SPECS = {
    "diffusion": {"kind": "diffusion", "shared": "all", **_NODES, **_FEATURES},
    "fixed-step": {
        "kind": "diffusion",
        "shared": {"basis": [[1.0], [0.5]]},
        "links": [["a", "b"]],
        "step_size": {"a": 0.01, "b": 0.02},
        "combination": {"matrix": [[0.5, 0.5], [0.5, 0.5]]},
        **_NODES,
        **_FEATURES,
    },
    "pooled": {"kind": "pooled", "ranges": {"d": [None, None]}, **_NODES, **_FEATURES},
    "iva": {"kind": "iva", "channels": ["pm", "rh"], "references": 1, **_NODES},
}

ODD_NUMBERS = [0, 1, -1, 2, 0.5, 1e-320, 1e-160, 1e-30, 1e9, 1e30, 1e100, -1e100, 1e308, math.nan, math.inf]
_ODD_INTEGERS = [3, 256, 1025, 2**31, 2**63 - 1, 2**63, -(2**63), 10**400]
_ODD_TEXTS = ["", "a", "b", "c", "d", "pm", "all", "auto", "none", "uniform", "\0", "\ud800", "é" * 300, "NaN"]
_ODD = [*ODD_NUMBERS, *_ODD_INTEGERS, *_ODD_TEXTS, None, True, False, [], {}, [[]], ["a"], [0], {"a": 1}]


def mutate_bytes(rng, payload):
    data = bytearray(payload)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        cut, added = rng.choice([(1, 1), (1, 1), (1, 1), (4, 4), (0, 1), (2, 0)])
        data[at : at + cut] = rng.choice([rng.randbytes(added), bytes(added), b"\xff" * added, b"9" * added])
    return bytes(data)


def mutate_json(rng, value):
    """A copy with one part replaced, removed, repeated or renamed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(ODD_NUMBERS if isinstance(value, float) and rng.random() < 0.7 else _ODD)
    copy = value.copy()
    key = rng.choice(list(copy)) if isinstance(copy, dict) else rng.randrange(len(copy))
    roll = rng.random()
    if roll < 0.8:
        copy[key] = mutate_json(rng, copy[key])
    elif roll < 0.9:
        del copy[key]
    elif isinstance(copy, dict):
        copy[rng.choice(_ODD_TEXTS)] = copy.pop(key)
    else:
        copy.append(copy[key])
    return copy
