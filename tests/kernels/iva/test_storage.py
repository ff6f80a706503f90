"""What is saved, and what comes of it. `test_contract` covers a restore at any moment of a small network."""

import numpy as np
import pytest

from sensorfit.simulators.mixtures import recording
from sensorfit_kernels import Iva
from sensorfit_kernels.iva.quality import joint_isi
from tests.kernels.iva.scores import learnt, published
from tests.recordings import made_head

HEADSET = {"blinks": True, "high_pass": 1, "sample_rate": 250}


def saved(model, revision=Iva.revision):
    state = {name: array.copy() for name, array in model.state().items()}
    state["version"][1] = revision
    return state


def test_a_restore_and_the_cut_of_the_stream_change_nothing_while_a_refit_is_spread_over_blocks():
    x = recording("laplace", 1, 48, 6000).x
    whole, model, refitting = learnt(x), Iva(1, 48), 0
    for part in np.split(x, 20):
        model.update(None, part, outputs=True)
        refitting += model._learner.progress.refitting > 0
        state, model = saved(model), Iva(1, 48)
        model.load(state)
    assert refitting > 2
    np.testing.assert_equal(model.state(), whole.state())


def test_blinks_mains_and_bad_channels_do_not_depend_on_the_cut_or_on_restores():
    x = made_head(30)[0][:, None] + 80 * np.sin(2 * np.pi * 50 / 250 * np.arange(7500))[:, None, None]
    x[3000:3400, 0, 1], x[5000:5100, 0, 2] = 187_500, np.nan
    model, parts = Iva(1, 8, **HEADSET), []
    for part in np.split(x, np.sort(np.random.default_rng(0).integers(len(x), size=40))):
        parts.append(model.update(None, part, outputs=True)["cleaned"])
        state, model = saved(model), Iva(1, 8, **HEADSET)
        model.load(state)
    np.testing.assert_array_equal(np.concatenate(parts), Iva(1, 8, **HEADSET).update(None, x, outputs=True)["cleaned"])
    np.testing.assert_equal(model.state(), learnt(x, **HEADSET).state())


@pytest.mark.parametrize("stop", [1500, 9000])
def test_the_model_alone_gives_the_same_answers_and_learns_on(stop):
    data, options = recording("laplace", 2, 4, 20_000, references=1), {"high_pass": 1, "sample_rate": 250}
    old, new = learnt(data.x[:stop], data.d[:stop], **options), Iva(2, 4, 1, **options)
    new.load(saved(old, revision=0))
    for name, rows in old.predict(np.arange(2), data.x[stop]).items():
        np.testing.assert_allclose(new.predict(np.arange(2), data.x[stop])[name], rows, atol=1e-9)
    for first, last in (stop, stop + 600), (stop + 600, None):
        for model in old, new:
            model.update(data.d[first:last], data.x[first:last])
        assert joint_isi(new.demixing, data.mixing) < 1.5 * joint_isi(old.demixing, data.mixing)
    assert (published(new)["status"], published(new)["restarts"]) == (["ok", "ok"], 0)


def test_the_model_alone_removes_the_next_blink():
    (x, blinks), new = made_head(30), Iva(1, 8, **HEADSET)
    old = learnt(x[:6000, None], **HEADSET)
    new.load(saved(old, revision=0))
    live = [model.update(None, x[6000:, None], outputs=True)["cleaned"] for model in (old, new)]
    assert np.abs(live[0] - live[1]).max() < 0.2 * blinks[6000:].max()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.basis.rank", lambda array: array + 1),
        ("working.fit.basis.rank", lambda array: -array),
        ("model.demixing", lambda array: array * np.nan),
        ("working.fit.w", lambda array: array[:, 1:]),
        ("model.blocks.usable", lambda array: array[1:]),
        ("working.guard.hold", lambda array: array.astype(float)),
        ("working.gate.kept", lambda array: array + 10**6),
        *[
            ("working.progress", lambda array, i=i: array + 999 * (np.arange(len(array)) == i))
            for i in (0, 2, 3, 4, 5, 7)
        ],
    ],
)
def test_a_state_that_does_not_fit_is_refused(name, damage):
    state = saved(learnt(made_head(4)[0][:, None], **HEADSET))
    with pytest.raises(ValueError, match=name.rpartition(".")[2].replace("kept", "gate")):
        Iva(1, 8, **HEADSET).load(state | {name: damage(state[name])})


@pytest.mark.parametrize("size", [1e-160, 1, 1e98])
def test_the_state_stays_finite_through_every_fault(size):
    x = made_head(40)[0] * size / 1e5
    x[1000:1300], x[2000:2600, 1], x[4000:4300, :6], x[6000, 3], x[7000:9000, 4] = 0, np.nan, np.nan, 1e100, size
    model = Iva(1, 8, 1, reference_channels=[1], remove=[0, 3], **HEADSET)
    for part in np.split(x, 20):
        outputs = model.update(None, part[:, None], outputs=True)
        floats = [array for array in (*outputs.values(), *model.state().values()) if array.dtype.kind == "f"]
        assert len(floats) > 40
        assert all(np.isfinite(array).all() for array in floats)


@pytest.mark.parametrize("shape", [(1, 8), (3, 16)])
def test_the_memory_formula_covers_the_state_at_its_largest(shape):
    x, model, sizes = recording("hybrid", *shape, 10_240).x, Iva(*shape), []
    for part in np.split(x, 40):
        model.update(None, part)
        sizes.append(sum(array.nbytes for array in model.state().values()))
    assert max(sizes) < Iva.state_bytes(shape[0], channels=shape[1]) < 15 * max(sizes)
