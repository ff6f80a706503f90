import numpy as np
import pytest
from scipy.io import wavfile

from sensorfit.tables.selection import FileError
from tests.clients.tables.reading import read, saved

SIGNAL = np.array([[0, 0.5, -0.25], [-1, 0.25, 0], [0.5, 0, 0.5], [0.25, -0.5, 0]])


@pytest.mark.parametrize(
    "stored",
    [
        SIGNAL.astype("f4"),
        (SIGNAL * 2**15).astype("i2"),
        (SIGNAL * 2**31).astype("i4"),
        (SIGNAL * 128 + 128).astype("u1"),
    ],
)
def test_a_wav_file_is_read_in_units_of_full_scale(tmp_path, stored):
    wavfile.write(tmp_path / "room.wav", 8000, stored)
    rows = read(tmp_path / "room.wav", d="2")
    assert (rows.x, rows.d) == (SIGNAL[:, [0, 2]].tolist(), SIGNAL[:, [1]].tolist())
    assert (rows.tick, rows.node[0], rows.recording.ticks_per_second) == ([0, 1, 2, 3], "room", 8000)


def test_an_npz_file_gives_arrays_by_name_and_columns_by_number(tmp_path):
    path = tmp_path / "leads.npz"
    np.savez(path, x=SIGNAL, d=2 * SIGNAL[:, :2], fs=250)
    plain = read(path)
    assert (plain.x, plain.d[0], plain.recording.ticks_per_second) == (SIGNAL.tolist(), [], 250)
    assert "--d d" in plain.account.form
    assert read(path, d="d").d == (2 * SIGNAL[:, :2]).tolist()
    chosen = read(path, x="3|1", d="d:2")
    assert (chosen.x, chosen.d) == (SIGNAL[:, [2, 0]].tolist(), (2 * SIGNAL[:, [1]]).tolist())


def test_a_sample_that_is_not_finite_leaves_a_gap(tmp_path):
    np.savez(tmp_path / "a.npz", np.where(SIGNAL == -1, np.nan, SIGNAL))
    rows = read(tmp_path / "a.npz")
    assert (rows.tick, rows.account.skipped.total()) == ([0, 2, 3], 1)


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"x": SIGNAL.T}, {}, "samples × channels"),
        ({"a": SIGNAL, "b": SIGNAL}, {}, "name one with --x: a, b"),
        ({"x": SIGNAL, "d": SIGNAL[:3]}, {"d": "d"}, "differ in length"),
        ({"x": SIGNAL}, {"d": "4"}, "from 1 to 3"),
        ({"x": SIGNAL}, {"d": "eog"}, "no array 'eog'"),
        ({"x": np.array([{}, {}])}, {}, "cannot be read"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, arrays, options, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(FileError, match=cause):
        read(tmp_path / "a.npz", **options)


@pytest.mark.parametrize("length", [10, 14, 30, 38])
def test_a_damaged_wav_file_is_refused(tmp_path, length):
    wavfile.write(tmp_path / "a.wav", 8000, SIGNAL)
    with pytest.raises(FileError, match="damaged"):
        read(saved(tmp_path, (tmp_path / "a.wav").read_bytes()[:length], "cut.wav"))


def test_files_of_different_rates_are_refused(tmp_path):
    for rate in (8000, 16000):
        wavfile.write(tmp_path / f"{rate}.wav", rate, SIGNAL)
    with pytest.raises(FileError, match="resample"):
        read(*tmp_path.iterdir())


def test_a_table_gives_its_other_numbers_as_channels_but_never_a_clock(tmp_path):
    path = saved(tmp_path, "t,c1,note,c2,eog\n" + "".join(f"{i / 4},{i % 3},ok,{i % 5},{i % 2}\n" for i in range(30)))
    with pytest.raises(FileError, match="'t' only rises"):
        read(path, d="eog", other_columns=True)
    assert read(path, d="eog", time="t", other_columns=True).recording.x == {"log": ("c1", "c2")}
