import struct

import edfio
import numpy as np
import pytest
from scipy.io import wavfile

from sensorfit.tables import signals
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
    assert "--d d" in plain.account.notes[0]
    assert read(path, d="d").d == (2 * SIGNAL[:, :2]).tolist()
    chosen = read(path, x="3|1", d="d:2")
    assert (chosen.x, chosen.d) == (SIGNAL[:, [2, 0]].tolist(), (2 * SIGNAL[:, [1]]).tolist())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [{"order": "C", "dtype": ">f4"}, {"order": "F"}])
def test_an_npz_file_is_read_piece_by_piece_however_it_is_stored(tmp_path, monkeypatch, save, layout):
    monkeypatch.setattr(signals, "WINDOW_BYTES", 100)
    save(tmp_path / "a.npz", x=np.array(SIGNAL, **layout), d=np.arange(4), fs=[[250]], note="text")
    rows = read(tmp_path / "a.npz", d="d")
    assert (rows.x, rows.d, rows.recording.sample_rate) == (SIGNAL.tolist(), [[0], [1], [2], [3]], 250)


def test_a_value_that_is_not_finite_is_missing_and_a_sample_of_them_leaves_a_gap(tmp_path):
    np.savez(tmp_path / "a.npz", [[0, 1], [np.nan, np.inf], [-np.inf, 2], [3, 4]])
    rows = read(tmp_path / "a.npz")
    assert (rows.tick, rows.account.skipped.total(), rows.account.incomplete) == ([0, 2, 3], 1, 1)
    np.testing.assert_equal(rows.x[1], [np.nan, 2])


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"x": SIGNAL.T}, {}, "samples × channels"),
        ({"a": SIGNAL, "b": SIGNAL}, {}, "name one with --x: a, b"),
        ({"x": SIGNAL, "d": SIGNAL[:3]}, {"d": "d"}, "differ in length"),
        ({"x": SIGNAL}, {"d": "4"}, "from 1 to 3"),
        ({"x": SIGNAL}, {"d": "eog"}, "no array 'eog'"),
        ({"x": np.array([{}, {}])}, {}, "no array of numbers"),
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
        read(path, d="eog", signals=True)
    assert read(path, d="eog", time="t", signals=True).recording.x == {"log": ("c1", "c2")}


def test_a_wav_file_that_is_cut_in_half_says_so(tmp_path):
    wavfile.write(tmp_path / "a.wav", 8000, np.tile(SIGNAL, (50, 1)).astype("f4"))
    whole = (tmp_path / "a.wav").read_bytes()
    assert not read(tmp_path / "a.wav").account.notes
    rows = read(saved(tmp_path, whole[: -100 * 12], "cut.wav"))
    assert len(rows.x) == 100
    assert "cut short" in rows.account.notes[0]


def edf(path, rates, kind=edfio.Edf, signal=edfio.EdfSignal):
    """Ten seconds of a sine of 1 Hz in each channel, with the channel's number as its height."""
    waves = [(i + 1) * np.sin(2 * np.pi * np.arange(10 * rate) / rate) for i, rate in enumerate(rates.values())]
    kind([signal(wave, rates[name], label=name) for name, wave in zip(rates, waves, strict=True)]).write(path)
    return path


@pytest.mark.parametrize("classes", [(edfio.Edf, edfio.EdfSignal), (edfio.Bdf, edfio.BdfSignal)])
def test_edf_channels_go_by_name_and_a_reference_stays_among_them(tmp_path, monkeypatch, classes):
    monkeypatch.setattr(signals, "WINDOW_BYTES", 2000)
    path = edf(tmp_path / "head", {"FPz": 100, "EOG": 50, "Cz": 100, "Status": 100}, *classes)
    rows = read(path, d="eog|fpz")
    assert (rows.recording.x, rows.recording.d, rows.recording.sample_rate) == (
        {"head": ("FPz", "Cz")},
        ("EOG", "FPz"),
        100,
    )
    wave = np.sin(2 * np.pi * np.arange(1000) / 100)
    np.testing.assert_allclose(rows.x, np.outer(wave, [1, 3]), atol=1e-4)
    np.testing.assert_allclose(rows.d[20:-20], np.outer(wave, [2, 1])[20:-20], atol=0.01)
    assert "'Status' (100 Hz)" in rows.account.notes[-1]
    with pytest.raises(FileError, match="did you mean 'FPz'"):
        read(path, d="FPy")
    assert "cut short" in read(saved(tmp_path, path.read_bytes()[:-1000], "cut")).account.notes[0]


def test_brainvision_values_take_their_resolution_and_stay_in_their_units(tmp_path):
    header = [
        "Brain Vision Data Exchange Header File Version 1.0",
        *("[Common Infos]", "Codepage=ANSI", "DataFile=a.eeg", "MarkerFile=a.vmrk", "DataFormat=BINARY"),
        *("DataOrientation=MULTIPLEXED", "NumberOfChannels=3", "SamplingInterval=4000"),
        *(
            "[Binary Infos]",
            "BinaryFormat=IEEE_FLOAT_32",
            "[Channel Infos]",
            "Ch1=Fz,,0.1,µV",
            "Ch2=Cz,,,µV",
            "Ch3=ECG,,2,mV",
        ),
    ]
    saved(tmp_path, SIGNAL.astype("<f4").tobytes(), "a.eeg")
    saved(
        tmp_path,
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\nMk1=Stimulus,S1,2,1,0\n",
        "a.vmrk",
    )
    rows = read(saved(tmp_path, "\n".join(header).encode("cp1252"), "a.vhdr"), d="Cz")
    np.testing.assert_allclose(rows.x, SIGNAL * [0.1, 1, 2], rtol=1e-6)
    assert (rows.recording.sample_rate, rows.recording.signals.units) == (250, {"Fz": "uV", "Cz": "uV", "ECG": "mV"})


def test_a_boards_text_gives_its_live_electrodes_at_the_stated_rate(tmp_path):
    lines = [f"{i}, {i % 3}.5, -187500.02, {i % 5}.25, {i % 7}.0, 0.1, 0.{i}, 0.0, 12:30:54.403\n" for i in range(30)]
    path = saved(tmp_path, "%OpenBCI Raw EEG Data\n%\n%Sample Rate = 200.0 Hz\n" + "".join(lines))
    for options in ({}, {"time": "9"}):
        rows = read(path, signals=True, d="2", **options)
        assert (rows.recording.x["log"], rows.recording.sample_rate) == (("2", "4", "5"), 200)
        assert (rows.x[4], rows.d[4], rows.tick[4]) == ([1.5, 4.25, 4], [1.5], 4)


def test_a_muse_gives_its_raw_electrodes_and_not_its_bands_or_events(tmp_path):
    lines = [f"2024-01-31 10:00:00.1,0.5,{i},{i % 3},{i % 5},{i % 7},9,\n" for i in range(30)]
    lines.insert(5, "2024-01-31 10:00:00.1,,,,,,,/muse/elements/blink\n")
    header = "TimeStamp,Delta_TP9,RAW_TP9,RAW_AF7,RAW_AF8,RAW_TP10,AUX_RIGHT,Elements\n"
    rows = read(saved(tmp_path, header + "".join(lines)), signals=True)
    assert (rows.x[7], rows.tick, rows.recording.sample_rate) == ([7, 1, 2, 0], list(range(30)), 256)


def test_a_muses_columns_are_found_in_any_order_and_case(tmp_path):
    lines = [f"seated,{i % 7},{i / 256 if i != 3 else ''},{i % 5},{i % 3},{i},0\n" for i in range(30)]
    rows = read(saved(tmp_path, "note,tp10,Timestamps,af8,af7,tp9,Right AUX\n" + "".join(lines)), signals=True)
    assert (rows.x[8], rows.tick, rows.recording.sample_rate) == ([8, 2, 3, 1], list(range(30)), 256)


def xdf(path, **starts):
    """For each name, `SIGNAL` as a stream of 100 Hz that begins at that second."""

    def chunk(tag, content):
        return struct.pack("<BIH", 4, len(content) + 2, tag) + content

    labels = "".join(f"<channel><label>{name}</label><unit>uV</unit></channel>" for name in ("Fz", "Cz", "Pz"))
    chunks = [b"XDF:", chunk(1, b"<info><version>1.0</version></info>")]
    for number, (name, start) in enumerate(starts.items(), 1):
        tags = {"name": name, "type": "EEG", "channel_count": 3, "nominal_srate": 100, "channel_format": "float32"}
        info = "".join(f"<{tag}>{text}</{tag}>" for tag, text in tags.items())
        samples = b"".join(struct.pack("<Bd3f", 8, start + i / 100, *row) for i, row in enumerate(SIGNAL))
        header = f"<info>{info}<desc><channels>{labels}</channels></desc></info>".encode()
        chunks += [chunk(2, struct.pack("<I", number) + header), chunk(3, struct.pack("<IBB", number, 1, 4) + samples)]
    path.write_bytes(b"".join(chunks))
    return path


def test_xdf_streams_are_chosen_by_name_and_keep_their_offsets(tmp_path):
    path = xdf(tmp_path / "a.xdf", left=50.0, right=50.02)
    with pytest.raises(FileError, match=r"--stream.*'left', 'right'"):
        read(path)
    one = read(path, parts="right", d="cz")
    assert (one.x, one.recording.x, one.recording.d) == (SIGNAL.tolist(), {"a": ("Fz", "Cz", "Pz")}, ("Cz",))
    both = read(path, parts="left|right")
    assert [tick for tick, node in zip(both.tick, both.node, strict=True) if node == "right"] == [2, 3, 4, 5]
