"""Files that other programs saved, against the values that their formats' own libraries give."""

import edfio
import mne
import numpy as np
import pyarrow.parquet
import pytest
import pyxdf

from tests.clients.tables.reading import read, utc


@pytest.fixture
def formats(public_data):
    return public_data / "formats"


@pytest.mark.parametrize(("name", "channels", "rate"), [("mne_test.edf", 138, 512), ("test.vhdr", 26, 1000)])
def test_eeg_is_in_microvolts_what_mne_gives_in_volts(formats, name, channels, rate):
    rows, raw = read(formats / name, signals=True), mne.io.read_raw(formats / name, verbose="error")
    assert (list(*rows.recording.x.values())[:channels], rows.recording.sample_rate) == (raw.ch_names[:channels], rate)
    np.testing.assert_allclose(rows.rows["x"][:, :channels], 1e6 * raw.get_data()[:channels].T, atol=1e-3)


def test_each_rate_of_an_edf_file_can_be_read(formats):
    path = formats / "mne_uneven_rates.edf"
    fast, slow = edfio.read_edf(path).signals
    for signal, options in ((fast, {}), (slow, {"x": "2"})):
        rows = read(path, signals=True, **options)
        assert (np.ravel(rows.x).tolist(), rows.recording.sample_rate) == (
            signal.data.tolist(),
            signal.sampling_frequency,
        )


def test_xdf_gives_its_signal_stream_with_the_gap(formats):
    stream = pyxdf.load_xdf(formats / "clock_resets.xdf")[0][1]
    rows = read(formats / "clock_resets.xdf", signals=True)
    assert (rows.x, rows.recording.sample_rate) == (stream["time_series"].tolist(), 100)
    assert np.flatnonzero(np.diff(rows.tick) != 1).tolist() == [12875]


@pytest.mark.parametrize(
    ("name", "above", "columns", "rate"),
    [
        ("openbci_v6.txt", 5, range(1, 9), 250),
        ("made_board.txt", 5, (1, 2, 5, 6, 7, 8), 250),
        ("muse_lsl.csv", 1, range(1, 5), 256),
    ],
)
def test_a_headsets_text_gives_only_its_signals(formats, name, above, columns, rate):
    rows = read(formats / name, signals=True)
    assert rows.x == np.loadtxt(formats / name, delimiter=",", skiprows=above, usecols=columns).tolist()
    assert rows.recording.sample_rate == rate


def test_a_workbook_agrees_with_its_csv_export(public_data, formats):
    columns = {"x": "T", "d": "CO(GT)", "time": "date|time", "missing": "-200"}
    book, text = (
        read(formats / "AirQualityUCI.xlsx", **columns),
        read(public_data / "exports/uci_airquality.csv", **columns),
    )
    count = len(text.tick)
    assert (book.tick[:count], book.d[:count], book.account.rows) == (text.tick, text.d, 9357)
    np.testing.assert_allclose(book.x[:count], text.x, atol=0.051)


def test_parquet(formats):
    rows = read(formats / "diive_rh.parquet", x="RH_T1_47_1", time="timestamp_end")
    values = pyarrow.parquet.read_table(formats / "diive_rh.parquet")[0].drop_null()
    assert (np.ravel(rows.x).tolist(), rows.tick[0]) == (values.to_pylist(), utc(2015, 8, 1, 0, 30))


def test_long_tables(formats):
    long = {"series": "entity_id", "value": "state", "time": "last_changed"}
    power = read(formats / "home_assistant_history.csv", x="sensor.washing_machine_power", **long)
    assert (len(power.x), power.x[:2]) == (1184, [[0.321], [0.3]])
    rows = read(
        formats / "made_long_history.csv",
        x="sensor.{node}_pm25|sensor.{node}_humidity",
        d="sensor.station_pm25",
        **long,
    ).rows
    errors = rows["x"] @ [0.5, -0.08] + 6 - rows["d"][:, 0]
    assert (len(rows), np.isnan(errors).sum()) == (395, 0)
    assert np.nanstd(errors) < 0.6


def test_a_wide_table(formats):
    rows = read(formats / "made_wide.csv", x="s{node}", d="ref", time="time")
    values = np.loadtxt(formats / "made_wide.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    assert (np.reshape(rows.x, (-1, 3)).tolist(), rows.d[::3]) == (values[:, 1:].tolist(), values[:, :1].tolist())
