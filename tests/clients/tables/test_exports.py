"""Real loggers' files, against values picked out of their lines with `str.split`."""

import pytest

from sensorfit.tables.selection import FileError
from tests.clients.tables.reading import read, utc

# x, d, time, what a refusal asks for, the first tick, lines above the rows, the separator, the cells of x and d
EXPORTS = {
    "beijing_prsa.csv": ("temp", "pm2.5", "year|month|day|hour", {}, utc(2013, 3, 1), 1, ",", 11, 5),
    "campbell_toa5.dat": ("PA_CF1_1_1_Avg", "DNTP_iDL_BOX1_0_1", "timestamp", {"missing": "-999"},
                          utc(2022, 6, 29, 17, 14), 4, ",", 18, 2),
    "epa_sensor_export.csv": ("rh", "pm2.5", "time", {"dates": "mdy"}, utc(2019, 8, 1, 7, 11), 7, ",", 5, 3),
    "hobo_rh.csv": ("temp", "rh", "date time", {}, utc(2016, 6, 21, 16, 50, 13), 2, ",", 2, 3),
    "maca_reference_station.csv": ("NO2", "O3", "Dia|Mes|Anio|Hora|Minuto", {"encoding": "cp1252"},
                                   utc(2018, 1, 3, 14, 15), 2, ",", 6, 9),
    "purpleair_download_tool.csv": ("humidity", "pm2.5_cf_1", "time_stamp", {}, utc(2023, 6, 17, 3, 40), 1, ",", 1, 3),
    "sensor_community_sds011.csv": ("P1", "P2", "timestamp", {}, utc(2019, 12, 31, 0, 1, 50), 1, ";", 6, 9),
    "uci_airquality.csv": ("T", "CO(GT)", "Date|Time", {"missing": "-200"}, utc(2004, 3, 10, 18), 1, ";", 12, 2),
    "ulb_tmote.txt": ("3", "7", "1", {"encoding": "cp1252"}, 1163497985546, 0, " ", 2, 6),
}  # fmt: skip


def number(cell):
    return None if cell in ("", "NA", "-200", "-999") else float(cell.replace(",", ".").replace("\xa0", ""))


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_right_or_says_what_it_needs(public_data, name):
    x, d, time, advice, first_tick, above, separator, x_cell, d_cell = EXPORTS[name]
    path = public_data / "exports" / name
    for option, value in advice.items():
        with pytest.raises(FileError, match=f"--{option} {value}"):
            read(path, x=x, d=d, time=time)
    rows = read(path, x=x, d=d, time=time, **advice)
    lines = [line.split(separator) for line in path.read_text("latin-1").splitlines()[above:]]
    expected = [([number(line[x_cell])], [number(line[d_cell])]) for line in lines if number(line[x_cell]) is not None]
    assert list(zip(rows.x, rows.d, strict=True)) == expected
    assert (rows.tick[0], rows.account.rows) == (first_tick, len(lines))
