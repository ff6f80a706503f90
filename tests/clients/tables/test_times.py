from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from sensorfit import SensorfitError
from sensorfit.tables import source
from sensorfit.tables.selection import FileError
from tests.clients.tables.reading import read, saved, utc

NOON = utc(2024, 1, 31, 13, 5)
DAY = utc(2024, 1, 31)


def ticks(folder, *times, header="time", **options):
    path = saved(folder, f"{header};x\n" + "".join(f"{time};{i}.5\n" for i, time in enumerate(times)))
    return read(path, x="x", time=header.replace(";", "|"), **options).tick


@pytest.mark.parametrize(
    ("written", "tick"),
    [
        ("2024-01-31T13:05:00Z", NOON),
        ("2024-01-31 13:05", NOON),
        ("2024-01-31 13:05:00 UTC", NOON),
        ("2024-01-31T18:35:00+05:30", NOON),
        ("2024-01-31 08:05:00 -0500", NOON),
        ("2024-01-31 08:05-05", NOON),
        ("2024-01-31 08:05:00 EST", NOON),
        ("Wed Jan 31 14:05:00 CET 2024", NOON),
        ("2024-01-31 14:05 GMT+1", NOON),
        ("2024/01/31 08:05-05:00", NOON),
        ("2024-01-31T13:05:00.123456789", NOON + 123),
        ("2024-01-31 13:05:00,5", NOON + 500),
        ("2024/01/31T13:05:00z", NOON),
        ("2024-01-30 24:00", DAY),
        ("31/01/2024 13.05.00", NOON),
        ("31.01.24 13:05", NOON),
        ("1/31/2024 1:05:00 PM", NOON),
        ("01/31/24 12:05 a.m.", DAY + 300_000),
        ("13:05 31/01/2024", NOON),
        ("31-Jan-24 13:05", NOON),
        ("31JAN2024:13:05:00", NOON),
        ("January 31st, 2024 at 1:05\u202fpm", NOON),
        ("Wed, 31 Jan 2024 13:05:00 GMT", NOON),
        ("Wed Jan 31 13:05:00 2024", NOON),
        ("2024-01-31_13-05-00", NOON),
        ("20240131", DAY),
        ("202401311305", NOON),
        ("20240131T130500Z", NOON),
        (NOON // 1000, NOON),
        (NOON / 1000 + 0.25, NOON + 250),
        (NOON, NOON),
        (NOON * 1000, NOON),
        (NOON * 10**6, NOON),
        ("45322,54514", NOON),
        ("12.5", 12_500),
    ],
)
def test_usual_spellings(tmp_path, written, tick):
    assert ticks(tmp_path, written) == [tick]


@pytest.mark.parametrize(
    ("header", "written"),
    [
        ("date;clock", "31/01/2024;13:05"),
        ("date;clock", "20240131;1305"),
        ("date;clock", "45322;13:05:00"),
        ("date;clock", "45322;0,545138889"),
        ("a;b;c;d;e", "2024;1;31;13;5"),
        ("Hora;Minuto;Dia;Mes;Anio", "13;5;31;1;2024"),
        ("Date Time, GMT-04:00", "01/31/24 09:05:00 AM"),
    ],
)
def test_times_in_several_columns_and_zones_in_the_header(tmp_path, header, written):
    assert ticks(tmp_path, written, header=header) == [NOON]


def test_an_open_date_order_is_asked_for(tmp_path):
    with pytest.raises(FileError, match=r"'01/02/2024'.*--dates dmy.*--dates mdy"):
        ticks(tmp_path, "01/02/2024")
    assert ticks(tmp_path, "01/02/2024", dates="dmy") == [utc(2024, 2, 1)]
    assert ticks(tmp_path, "01/02/2024", dates="mdy") == [utc(2024, 1, 2)]


@pytest.mark.parametrize("mark", "/.-")
def test_a_short_year_that_comes_first_is_not_taken_for_the_day(tmp_path, mark):
    days = [f"24{mark}01{mark}{day} 13:05" for day in (30, 31)]
    with pytest.raises(FileError, match="--dates ymd"):
        ticks(tmp_path, *days)
    assert ticks(tmp_path, *days, dates="ymd")[1] == NOON


def test_spellings_may_change_from_row_to_row(tmp_path):
    times = ["1/31/2024 1:05 PM", "12/9/2024 10:00:07 AM", "", "2024-12-10 09:00", "Dec 11 2024"]
    assert ticks(tmp_path, *times) == [NOON, utc(2024, 12, 9, 10, 0, 7), utc(2024, 12, 10, 9), utc(2024, 12, 11)]


def test_one_date_far_down_the_file_settles_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 5000)
    assert ticks(tmp_path, *["01/02/2024"] * 1200, "01/13/2024")[0] == utc(2024, 1, 2)


def test_dates_in_both_orders_are_refused(tmp_path):
    with pytest.raises(FileError, match="'01/31/2024' is not written day first"):
        ticks(tmp_path, "13/01/2024", "14/01/2024", "01/31/2024")


def test_impossible_times_are_skipped(tmp_path):
    assert ticks(tmp_path, "2024-01-31", "2023-02-29", "2024-01-31 25:00", "0000-00-00 00:00:00", "") == [DAY]


def test_a_zone_applies_only_to_times_that_state_none(tmp_path):
    times = ticks(tmp_path, "2024-01-31 14:05", "2024-07-01 02:00", "2024-08-01 00:00Z", timezone="Europe/Paris")
    assert times == [NOON, utc(2024, 7, 1), utc(2024, 8, 1)]
    with pytest.raises(SensorfitError, match="no time zone"):
        ticks(tmp_path, "2024-01-31", timezone="Paris")


def test_files_with_and_without_a_zone_are_not_mixed_silently(tmp_path):
    paths = [saved(tmp_path, f"t,x\n2024-01-31T13:05{zone},1\n", f"s{zone}.csv") for zone in ("", "Z")]
    with pytest.raises(FileError, match="--timezone UTC"):
        read(*paths, x="x", time="t")
    assert read(*paths, x="x", time="t", timezone="UTC").tick == [NOON, NOON]


def test_any_other_spelling_takes_a_pattern(tmp_path):
    with pytest.raises(FileError, match="--time-format"):
        ticks(tmp_path, "2024;031;1305", header="year;doy;hhmm")
    assert ticks(tmp_path, "2024;031;1305", header="year;doy;hhmm", time_format="%Y %j %H%M") == [NOON]
    assert ticks(tmp_path, 45000, time_format="ms") == [45000]


def test_seconds_take_the_files_decimal_mark(tmp_path):
    assert read(saved(tmp_path, "t;x\n1,004;0,5\n"), x="x", time="t").tick == [1004]


def test_a_time_of_day_needs_its_date(tmp_path):
    with pytest.raises(FileError, match="'23:59:00' is not a date"):
        ticks(tmp_path, "23:59:00", "00:00:00")


@pytest.mark.parametrize("times", [(20001, 20002), (45322.1, 45322.2), (30000.0078125, 30000.015625)])
def test_elapsed_seconds_are_not_taken_for_days(tmp_path, times):
    with pytest.raises(FileError, match="--time-format s or --time-format days"):
        ticks(tmp_path, *times)
    expected = [round(1000 * time) for time in times]
    assert ticks(tmp_path, *times, time_format="s") == ticks(tmp_path, *times, header="Time (s)") == expected
    assert ticks(tmp_path, 45322, header="Date") == [DAY]


@pytest.mark.parametrize("minutes", [10, 60])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_repeated_hour_is_told_from_the_first_by_the_rows_order(tmp_path, monkeypatch, minutes, direction):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 200)
    nights = utc(2023, 10, 28, 22), utc(2024, 10, 26, 22)
    instants = [night + 60_000 * minute for night in nights for minute in range(0, 360, minutes)]
    local = [datetime.fromtimestamp(tick / 1000, ZoneInfo("Europe/Paris")) for tick in instants]
    lines = [f"{time:%F %T},{node},{i}\n" for i, time in enumerate(local) for node in "ab"][::direction]
    rows = read(saved(tmp_path, "t,n,x\n" + "".join(lines)), x="x", node="n", time="t", timezone="Europe/Paris")
    assert (rows.tick[::2], rows.x[::2]) == (instants, [[i] for i in range(len(instants))])


def test_rows_of_the_repeated_hour_in_no_order_are_skipped_with_the_cause(tmp_path):
    lines = [f"2024-10-27 {time},1\n" for time in ("01:00", "02:40", "02:20", "02:40", "02:00", "03:00")]
    rows = read(saved(tmp_path, "t,x\n" + "".join(lines)), x="x", time="t", timezone="Europe/Paris")
    assert len(rows.tick) == 2
    assert "4 skipped: a local time in the hour that daylight saving repeats" in rows.account.reasons()[0]
