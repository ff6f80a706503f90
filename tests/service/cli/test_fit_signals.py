from datetime import time

import edfio
import numpy as np
import pytest
from scipy import signal
from scipy.io import wavfile

from sensorfit import SensorfitError
from sensorfit.tables import spool
from tests.files import estimates, run

RANDOM = np.random.default_rng(0)
SOURCES = RANDOM.laplace(size=(8000, 3))
MIXING = np.eye(3) + RANDOM.uniform(-0.5, 0.5, (3, 3))
CHANNELS = SOURCES @ MIXING.T
REFERENCE = SOURCES[:, 1] + RANDOM.normal(size=8000)
IVA = ["--kind", "iva"]


def correlations(found, true):
    return np.corrcoef(found.T, true.T)[: found.shape[1], found.shape[1] :]


@pytest.fixture
def leads(tmp_path):
    np.savez(tmp_path / "leads.npz", x=CHANNELS + 10, d=REFERENCE, fs=250)
    return tmp_path / "leads.npz"


def test_a_wav_file_is_separated_into_a_wav_file(tmp_path):
    wavfile.write(tmp_path / "room.wav", 8000, (CHANNELS * 1000).astype(np.int16))
    result = run("fit", tmp_path / "room.wav", *IVA, "--signals", tmp_path / "out.wav")
    rate, found = wavfile.read(tmp_path / "out.wav")
    assert (rate, np.abs(found).max()) == (8000, 1)
    assert np.abs(correlations(found, SOURCES)).max(axis=0).min() > 0.99
    assert result.stdout.split()[:2] == ["node", "rank"]


def test_the_referenced_source_comes_first_and_is_cleaned_out(leads, tmp_path):
    run("fit", leads, *IVA, "--d", "d", "--signals", tmp_path / "out.csv", "--cleaned", tmp_path / "out.npz")
    found = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    assert found.dtype.names == ("index", "node", "source_0", "source_1", "source_2")
    assert np.corrcoef(found["source_0"], SOURCES[:, 1])[0, 1] > 0.99
    with np.load(tmp_path / "out.npz") as saved:
        rest = CHANNELS + 10 - np.outer(SOURCES[:, 1], MIXING[:, 1])
        assert np.sqrt(np.mean((saved["cleaned"] - rest) ** 2)) < 0.1
        assert saved["fs"] == 250


def test_the_high_pass_runs_once_through_the_whole_file(leads, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "WINDOW_BYTES", 20_000)
    node = estimates("fit", leads, *IVA, "--set", "high_pass=1", "--signals", tmp_path / "out.npz")["nodes"]["leads"]
    filtered = signal.lfilter(*signal.butter(2, 1, "highpass", fs=250), CHANNELS - CHANNELS[0], axis=0)
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(
            saved["sources"], (filtered - node["mean"]) @ np.transpose(node["demixing"]), atol=1e-8
        )


def test_a_table_with_times_gives_its_own_sample_rate(leads, tmp_path):
    table = np.column_stack([np.arange(8000) / 250, CHANNELS + 10])
    np.savetxt(tmp_path / "leads.csv", table, delimiter=",", header="t,a,b,c")
    arguments = [*IVA, "--set", "high_pass=1"]
    assert estimates("fit", tmp_path / "leads.csv", "--time", "t", *arguments) == estimates("fit", leads, *arguments)


def test_nodes_may_differ_in_channels_and_send_finds_the_same_sources(leads, tmp_path, server, name, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    np.savez(tmp_path / "two.npz", x=SOURCES[:, :2] @ MIXING[:2, :2].T)
    arguments = [leads, tmp_path / "two.npz", *IVA, "--set", "max_wait=600"]
    fitted = estimates("fit", *arguments, "--signals", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["nodes"].tolist() == ["leads", "two"]
        assert (saved["sources_0"].shape, saved["sources_1"].shape) == ((8000, 3), (8000, 2))
        assert np.abs(correlations(saved["sources_1"], SOURCES[:, :2])).max(axis=0).min() > 0.99
    sent = estimates("send", *arguments, "--url", server.url, "--network", name)
    np.testing.assert_allclose(*(each["nodes"]["two"]["demixing"] for each in (sent, fitted)), atol=0.05)
    with pytest.raises(SensorfitError, match="one node"):
        run("fit", *arguments, "--signals", tmp_path / "out.wav")


@pytest.mark.parametrize(("ending", "samples"), [("edf", 8000), ("bdf", 7993)])
def test_cleaned_edf_keeps_names_units_rate_start_and_annotations(tmp_path, ending, samples):
    names, start = ["FPz", "Cz", "Oz"], time(9, 30)
    channels = [
        edfio.EdfSignal(x[:samples], 250, label=name, physical_dimension="uV")
        for name, x in zip(names, CHANNELS.T, strict=True)
    ]
    notes = [edfio.EdfAnnotation(1.5, None, "eyes closed")]
    edfio.Edf(channels, starttime=start, annotations=notes, data_record_duration=samples / 250).write(
        tmp_path / "in.edf"
    )
    run("fit", tmp_path / "in.edf", *IVA, "--cleaned", tmp_path / f"out.{ending}")
    found = getattr(edfio, f"read_{ending}")(tmp_path / f"out.{ending}")
    assert (list(found.labels), found.starttime, found.annotations[0]) == (names, start, notes[0])
    assert {(each.physical_dimension, each.sampling_frequency) for each in found.signals} == {("uV", 250)}
    np.testing.assert_allclose(found.signals[1].data[:samples], CHANNELS[:samples, 1], atol=1e-3)
    assert [each.text for each in found.annotations[1:]] == ["BAD_ACQ_SKIP"] * (found.duration > samples / 250)


def test_a_recording_shorter_than_a_block_is_learnt_from(tmp_path):
    np.savez(tmp_path / "short.npz", x=CHANNELS[:250])
    run("fit", tmp_path / "short.npz", *IVA, "--signals", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert np.abs(correlations(saved["sources"], SOURCES[:250])).max(axis=0).min() > 0.95


@pytest.mark.parametrize("how", [["--blinks"], ["--kind", "iva", "--d", "fpz"]])
def test_blinks_are_cleaned_out_of_an_edf_file_by_fit_and_by_apply(public_data, tmp_path, how):
    with np.load(public_data / "signals" / "eeglab_eog.npz") as head:
        x, rate = head["x"][: int(head["fs"]) * 200], float(head["fs"])
    labels = ["FPz", *(f"E{i}" for i in range(1, 30))]
    edfio.Edf([edfio.EdfSignal(x[:, i], rate, label=name) for i, name in enumerate(labels)]).write(tmp_path / "in.edf")
    run(
        "fit",
        tmp_path / "in.edf",
        *how,
        "--high-pass",
        1,
        "--notch",
        60,
        "--model",
        tmp_path / "model",
        "--cleaned",
        tmp_path / "a.edf",
    )
    run("apply", tmp_path / "model", tmp_path / "in.edf", "--cleaned", tmp_path / "b.edf")
    assert (tmp_path / "a.edf").read_bytes() == (tmp_path / "b.edf").read_bytes()
    raw = signal.lfilter(*signal.butter(2, 1, "highpass", fs=rate), x[:, 0] - x[0, 0])
    cleaned, blinks = edfio.read_edf(tmp_path / "a.edf").get_signal("FPz").data, raw > 120
    assert blinks.any()
    assert np.abs(cleaned[blinks]).mean() < 0.2 * raw[blinks].mean()


def test_an_edf_file_needs_no_kind_and_its_channels_go_by_their_electrodes(tmp_path):
    labels = ["EEG Fpz-REF", "EEG C3-P3", "EEG C3-O1"]
    signals = [edfio.EdfSignal(x, 250, label=label) for x, label in zip(CHANNELS.T, labels, strict=True)]
    edfio.Edf(signals).write(path := tmp_path / "head.edf")
    for short, label in (("FPz", labels[0]), ("C3-O1", labels[2])):
        assert estimates("fit", path, "--d", short) == estimates("fit", path, *IVA, "--d", label)
    run("fit", path, "--x", "C3-P3", "--x", "C3-O1", "--d", "FPz", "--cleaned", tmp_path / "out.edf")
    assert edfio.read_edf(tmp_path / "out.edf").labels == tuple(labels[1:])
    with pytest.raises(SensorfitError, match=r"no column 'C3'.*'EEG C3-P3'"):
        run("fit", path, "--d", "C3")


@pytest.mark.parametrize("rate", [128, 256, 127.9])
def test_times_kept_to_a_millisecond_leave_a_whole_rate_whole(tmp_path, rate):
    table = np.column_stack([np.arange(5001) / rate, CHANNELS[:5001]])
    np.savetxt(tmp_path / "head.csv", table, delimiter=",", header="time,a,b,c", comments="")
    run("fit", tmp_path / "head.csv", "--time", "time", "--cleaned", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["fs"] == pytest.approx(rate, abs=0.01 if rate % 1 else 0)
