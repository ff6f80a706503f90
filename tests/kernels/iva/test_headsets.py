"""What headsets do: mains, blinks, bad electrodes, changes in mid-session and clocks that disagree."""

import numpy as np
import pytest
from scipy import signal
from sklearn.decomposition import FastICA

from sensorfit.simulators.headset import HeadsetScene
from sensorfit.simulators.mixtures import recording
from sensorfit_kernels import Iva
from sensorfit_kernels.iva.quality import joint_isi
from tests.kernels.iva.scores import gains, learnt, published
from tests.recordings import FOETUSES, HEADSETS, beat_f1, blink_scores, filtered, load, made_head

EEG = {"high_pass": 1, "sample_rate": 250}


def cleaned(x, rate=250, d=None, **options):
    """One node's live output and final estimates. Without a reference it is told to find blinks."""
    model = Iva(
        1, x.shape[1], int(d is not None), **{"blinks": d is None, "high_pass": 1, "sample_rate": rate} | options
    )
    live = model.update(d, x[:, None], outputs=True)
    return live["cleaned"][:, 0], {name: values[0] for name, values in model.estimates(np.arange(1)).nodes.items()}


@pytest.mark.parametrize("name", HEADSETS)
def test_blinks_go_and_little_else_with_any_frontal_reference_or_none(public_data, name):
    data, (mains, height) = load(public_data, name), HEADSETS[name]
    x, rate = data["x"], data["fs"]
    for d in [None, *x.T[: 2 if name == "openbci_blinks" else 4], *data.get("d", x[:, :0]).T]:
        live, node = cleaned(x, rate, d, notch=mains)
        left, changed = blink_scores(filtered(x, rate, mains), live, rate, height)
        assert (left < 0.1, changed < 0.05, node["removed"]) == (True, True, [0])
        assert node["left"][0] == pytest.approx(left, abs=0.1)


def test_mains_stays_in_the_channels_and_out_of_the_sources_without_a_notch(public_data):
    x, rate = load(public_data, "openbci_blinks").values()
    model = Iva(1, 8, 1, reference_channels=[0], **EEG)
    live = model.update(None, x[:, None], outputs=True)
    assert blink_scores(filtered(x, rate), live["cleaned"][:, 0], rate, 100)[0] < 0.1
    frequency, power = signal.welch(np.array([rows[:, 0, 0] for rows in live.values()]), rate, nperseg=rate)
    shares = power[:, np.abs(frequency - 60) < 2].sum(axis=1) / power.sum(axis=1)
    assert shares[1] > 0.9 > 0.2 > shares[0]
    assert published(model)["mains"]


@pytest.mark.parametrize(
    ("rate", "channels", "high_pass"), [(128, 2, 1), (500, 16, 0.1), (2000, 4, 0.5), (250, 8, None)]
)
def test_removal_works_from_the_second_blink(rate, channels, high_pass):
    x, blinks = made_head(20, channels, rate)
    live = cleaned(x, rate, high_pass=high_pass)[0]
    brain = cleaned(x - blinks, rate, high_pass=high_pass, remove=[])[0]
    peaks = signal.find_peaks(blinks[:, 0], height=100)[0]
    left = np.abs(live - brain)[peaks, 0] / blinks[peaks, 0]
    assert left[0] > 0.3
    assert left[1:].max() < 0.15


@pytest.mark.parametrize("reference", [False, True])
def test_without_blinks_nothing_is_removed(reference):
    x, _ = made_head(60, blinks=False)
    live, node = cleaned(x, d=x[:, 0] if reference else None)
    np.testing.assert_allclose(live, filtered(x, 250), atol=1e-6)
    assert (node["removed"], node["status"]) == ([], "unmatched" if reference else "ok")


@pytest.mark.parametrize("reference", [False, True])
def test_real_brains_lose_next_to_nothing_between_blinks(public_data, reference):
    for name, seconds in ("eeglab_eog", (94, 132)), ("muse_blinks", (0, 52)), ("openbci_blinks", (26, 75)):
        data, mains = load(public_data, name), HEADSETS[name][0]
        x, rate = data["x"][seconds[0] * data["fs"] : seconds[1] * data["fs"]], data["fs"]
        expected = filtered(x, rate, mains)
        live = cleaned(x, rate, x[:, 0] if reference else None, notch=mains)[0]
        assert np.square(live - expected).sum() < 0.01 * np.square(expected).sum(), name


def test_the_blinks_source_keeps_its_sign():
    scene, model, signs = HeadsetScene(), Iva(1, 8, blinks=True, sample_rate=250, high_pass=1), []
    for _ in range(90):
        model.update(None, scene.take(250)[1])
        signs.append(np.sign(model.mixing[0, 0, 0]))
    assert abs(sum(signs[10:])) == 80


def test_blinks_that_get_through_are_reported():
    x, blinks = made_head(60)
    model = Iva(1, 8, blinks=True, **EEG)
    model.update(None, x[:7500, None])
    assert (published(model)["status"], published(model)["left"][0][0] < 0.2) == (["ok"], True)
    model.reconfigure(np.arange(1), {"channels": 8, "blinks": True, "frozen": True, **EEG})
    model.update(None, (x + blinks * [1, 0, 0, 0, 0, 0, 0, 0])[7500:, None])
    assert published(model)["status"] == ["leaking"]


def test_a_new_pattern_of_blinks_is_reported_and_then_followed():
    (x, blinks), model, statuses = made_head(120), Iva(1, 8, blinks=True, **EEG), []
    x[20_000:] += (blinks[:, ::-1] - blinks)[20_000:]
    model.update(None, x[:20_000, None])
    for part in np.split(x[20_000:, None], 10):
        live = model.update(None, part, outputs=True)["cleaned"]
        statuses += published(model)["status"]
    assert (statuses[2], statuses[-1]) == ("leaking", "ok")
    assert np.abs(live).max() < 0.5 * np.abs(filtered(x, 250)[-1000:]).max()


@pytest.mark.parametrize("channel", [0, 3])
@pytest.mark.parametrize(("head", "second"), [("made", 36), ("muse_blinks", 89), ("openbci_blinks", 30)])
def test_a_smooth_bump_on_one_electrode_is_not_taken_for_a_blink(request, head, second, channel):
    data = {"x": made_head(40)[0], "fs": 250} if head == "made" else load(request.getfixturevalue("public_data"), head)
    x, rate = data["x"][: (second + 6) * data["fs"]], data["fs"]
    expected = cleaned(x, rate)[0]
    x[second * rate : second * rate + 50, channel] += 1000 * np.hanning(50)
    assert np.abs(np.delete(cleaned(x, rate)[0] - expected, channel, axis=1)).max() < 50


@pytest.mark.parametrize(("period", "drift"), [(0.6, 0), (1.0, 0), (4.3, 100)])
def test_blinks_are_found_when_they_never_pause_and_on_drifting_electrodes(period, drift):
    x, blinks = made_head(40, period=period, first=1)
    x += np.outer(np.arange(len(x)) / 250, np.linspace(-drift, drift, 8))
    options = {"high_pass": None if drift else 1}
    left = cleaned(x, **options)[0] - cleaned(x - blinks, remove=[], **options)[0]
    peaks = signal.find_peaks(blinks[:, 0], height=100)[0][2:]
    assert np.median(np.abs(left[peaks, 0]) / blinks[peaks, 0]) < 0.1


@pytest.mark.parametrize("reference", [None, 0])
@pytest.mark.parametrize("options", [{}, {"notch": 60, "low_pass": 40}])
def test_a_clenched_jaw_is_neither_a_change_nor_a_blink(public_data, options, reference):
    x = load(public_data, "openbci_blinks")["x"][:, None]
    model = learnt(x, None if reference is None else x[:, :, reference], blinks=reference is None, **EEG, **options)
    assert (published(model)["restarts"], published(model)["status"]) == (0, ["ok"])
    assert np.abs(model.mixing[0, :, 0]).argmax() < 2  # the row still holds the blinks


FAULTS = {
    "pop": lambda x, t: x + 1000 * np.exp(-t / 40),
    "step": lambda x, t: x + 1000,
    "slow pop": lambda x, t: x + 1000 * np.exp(-t / 100) * (1 - np.exp(-t / 4)),
    "rail": lambda x, t: 187_500 + 0 * x,
    "flat": lambda x, t: x[0] + 0 * x,
    "noise": lambda x, t: x + np.random.default_rng(0).normal(0, 150, len(x)),
    "missing": lambda x, t: np.nan * x,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("head", "channel"), [("made", 0), ("made", 3), ("eeglab_eog", 0), ("muse_blinks", 3)])
def test_a_bad_electrode_is_named_and_harms_no_other(request, head, channel, fault):
    data = {"x": made_head(60)[0], "fs": 250} if head == "made" else load(request.getfixturevalue("public_data"), head)
    rate, first = data["fs"], int({"made": 48, "eeglab_eog": 88, "muse_blinks": 89}[head] * data["fs"])
    x = data["x"][: first + 6 * rate]
    expected = cleaned(x, rate)[0]
    x[first:, channel] = FAULTS[fault](x[first:, channel], np.arange(6 * rate))
    live, node = cleaned(x, rate)
    assert np.isfinite(live).all()
    assert np.abs(np.delete(live - expected, channel, axis=1)).max() < 50
    assert (channel in node["bad_channels"], node["status"]) == (True, "degraded")


def test_an_electrode_that_is_noisy_from_the_start_is_named():
    x, _ = made_head(30)
    x[:, 2] += np.random.default_rng(0).normal(0, 150, len(x))
    live, node = cleaned(x)
    assert (node["bad_channels"], node["rank"]) == ([2], 7)
    assert blink_scores(filtered(x, 250), live, 250, 90)[0] < 0.1


@pytest.mark.parametrize("options", [{}, EEG])
def test_a_rail_among_the_first_samples_leaves_no_trace(options):
    data = recording("laplace", 1, 4, 8000)
    data.x[100:120, 0, 1] = 32767
    model = learnt(data.x[:600], **options)
    assert published(model)["bad_channels"] == [[1]]
    model.update(None, data.x[600:])
    assert joint_isi(model.demixing, data.mixing) < 0.015
    assert (published(model)["status"], published(model)["restarts"]) == (["ok"], 0)


@pytest.mark.parametrize("noisy", [2000, 20_000])
def test_a_picked_source_stays_removed_through_a_noisy_electrode(noisy):
    data, rng = recording("laplace", 1, 4, 36_000), np.random.default_rng(0)
    mixing = np.concatenate([data.mixing[0], rng.normal(0, 0.3, (2, 4))])
    x = data.sources @ mixing.T + rng.normal(0, 0.003, (36_000, 1, 6))
    model = learnt(x[:6000], sources=4, remove=[1])
    picked = np.abs(gains(model, mixing[None])[0, 1]).argmax()
    x[6000 : 6000 + noisy, 0, 5] += rng.normal(0, 20, noisy)
    live = model.update(None, x[6000:], outputs=True)["cleaned"][:, 0, :5]
    for part, source in zip(np.split(live, 15), np.split(data.sources[6000:, 0, picked], 15), strict=True):
        assert np.linalg.norm(source @ part / len(part)) < 0.2 * np.linalg.norm(mixing[:5, picked])
    assert (published(model)["restarts"] > 0) == (noisy > 10_000)


@pytest.mark.parametrize("seed", range(5))
def test_a_picked_source_keeps_its_row_when_all_others_change(seed):
    data = recording("laplace", 1, 5, 14_000, seed)
    model = learnt(data.x[:7000], remove=[1])
    picked = np.abs(gains(model, data.mixing)[0, 1]).argmax()
    mixing = recording("laplace", 1, 5, 9, seed + 9).mixing
    mixing[..., picked] = data.mixing[..., picked]
    model.update(None, data.sources[7000:] @ mixing[0].T)
    assert (published(model)["restarts"] > 0, abs(gains(model, mixing)[0, 1, picked]) > 0.99) == (True, True)


def test_a_head_split_over_two_nodes_is_cleaned_as_well_as_each_half_alone(public_data):
    x, d, rate = load(public_data, "eeglab_eog").values()
    for halves in x.reshape(-1, 2, 15), x.reshape(-1, 15, 2).swapaxes(1, 2):
        joint = Iva(2, 15, 1, high_pass=1, sample_rate=rate).update(d[:, 0], halves, outputs=True)["cleaned"]
        for k in range(2):
            alone, before = cleaned(halves[:, k], rate, d[:, 0])[0], filtered(halves[:, k], rate)
            peaks = signal.find_peaks(filtered(x, rate)[:, 0], height=120, distance=rate)[0][2:]
            left = [np.linalg.norm(each[peaks]) / np.linalg.norm(before[peaks]) for each in (joint[:, k], alone)]
            assert left[0] <= left[1] + 0.02


def test_yesterday_s_model_meets_today_s_offsets_without_a_transient():
    x, _ = made_head(40)
    yesterday, today = learnt(x[:5000, None], blinks=True, **EEG), Iva(1, 8, blinks=True, **EEG)
    today.load({name: array.copy() for name, array in yesterday.state().items()})
    offsets = np.random.default_rng(1).normal(0, 1e4, 8)
    live = today.update(None, x[5000:, None] + offsets, outputs=True)["cleaned"]
    assert np.abs(live - yesterday.update(None, x[5000:, None], outputs=True)["cleaned"]).max() < 20
    assert published(today)["bad_channels"] == [[]]


def test_a_dropped_channel_leaves_the_others_their_meaning(public_data):
    x, _, rate = load(public_data, "eeglab_eog").values()
    names, options = [f"e{c}" for c in range(30)], {"blinks": True, "high_pass": 1, "sample_rate": rate}
    x, whole = x + np.random.default_rng(0).normal(0, 1e4, 30), cleaned(x, rate)[0]
    model = learnt(x[:10_000, None], names=[names, []], **options)
    changed = {"channels": 30, "node_channels": [29], "names": [names[:5] + names[6:], []]}
    model.reconfigure(np.arange(1), options | changed)
    live = model.update(None, np.pad(np.delete(x[10_000:], 5, axis=1), ((0, 0), (0, 1)))[:, None], outputs=True)
    assert np.abs(live["cleaned"][:, 0, :29] - np.delete(whole[10_000:], 5, axis=1)).max() < 50
    assert (published(model)["rank"], published(model)["restarts"]) == ([29], 0)


@pytest.mark.parametrize(("offset", "drift"), [(0, 0), (4, 0), (-30, 0), (0, 100)])
def test_clocks_that_differ_are_reported(offset, drift):
    data, time = recording("laplace", 2, 4, 50_000), np.arange(50_000)
    fine = signal.resample(data.x[:, 1], 16 * len(time))
    data.x[:, 1] = fine[np.round(16 * (time - offset - 1e-6 * drift * time)).astype(int) % len(fine)]
    node = published(learnt(data.x))
    assert node["clock_offset"][1] == pytest.approx(offset + 0.05 * drift, abs=1.5 if drift else 0.2)
    assert node["clock_drift"][1] == pytest.approx(drift, abs=10)
    assert node["status"] == ["ok", "unaligned" if offset or drift else "ok"]


@pytest.mark.parametrize("joins", [3000, 8000])
def test_a_node_that_starts_late_joins_without_disturbing_the_others(joins):
    data = recording("laplace", 3, 4, 16_000)
    data.x[:joins, 2] = np.nan
    model = Iva(3, 4)
    live = model.update(None, data.x, outputs=True)["sources"][joins:, :2]
    own = np.einsum("tkn,tkm->knm", live, data.sources[joins:, :2]) / len(live)
    assert np.abs(own).max(axis=2).min() > 0.97
    assert joint_isi(model.demixing, data.mixing) < 0.015
    assert (published(model)["restarts"], published(model)["status"]) == (0, ["ok"] * 3)


@pytest.mark.parametrize("samples", [200, 700, 2500])
def test_a_short_recording_is_fitted_whole_and_as_well_as_by_a_batch_peer(samples):
    ours, peer = [], []
    for data in (recording("laplace", 1, 4, samples, seed) for seed in range(30)):
        model = learnt(data.x)
        model.finish()
        np.testing.assert_allclose(model.mean, data.x.mean(axis=0), atol=1e-9)
        ours.append(joint_isi(model.demixing, data.mixing))
        peer.append(joint_isi(FastICA(random_state=0, max_iter=999).fit(data.x[:, 0]).components_[None], data.mixing))
    assert np.median(ours) < 1.1 * np.median(peer)


def test_foetal_beats_are_found_live_as_well_as_by_a_batch_peer(public_data):
    scores = []
    for x, beats, rate in (load(public_data, name).values() for name in FOETUSES):
        live = Iva(1, 4, high_pass=1, sample_rate=rate).update(None, x[:, None], outputs=True)["sources"][:, 0]
        batch = FastICA(random_state=0, max_iter=999).fit_transform(filtered(x, rate))
        scores.append([beat_f1(sources, beats, rate) for sources in (live, batch)])
    assert np.diff(np.mean(scores, axis=0)) < 0.03, scores
