"""Long and wide tables, workbooks and Parquet."""

import zipfile
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from sensorfit.tables import source
from sensorfit.tables.selection import FileError
from tests.clients.tables.reading import read, saved, utc

HOUR = 3600
LONG = {"series": "entity_id", "value": "state", "time": "last_changed"}
WIDE = "time,site,ref,s1 (ppb),s2 (ppb),s1_rh,s2_rh\n0,x,1,10,20,50,60\n1,x,,11,,51,\n2,x,3,ERR,22,52,62\n"


def history(folder, name="log.csv", **series):
    lines = [f"sensor.{name},{value},{second}\n" for name, values in series.items() for second, value in values.items()]
    return saved(folder, "entity_id,state,last_changed\n" + "".join(lines), name)


def test_series_stamped_seconds_apart_make_one_row_and_a_state_holds_until_it_changes(tmp_path):
    path = history(
        tmp_path,
        pm={9 + HOUR * i: "unavailable" if i == 4 else 10 + i for i in (*range(6), 30)},
        rh={15: 50, HOUR + 2: 51, 2 * HOUR + 20: 52, 5 * HOUR: "unknown", 6 * HOUR: 56},
        ref={3: 1, HOUR + 20: 2, 3 * HOUR - 5: 4, 20 * HOUR: 9},
        door={5: "open"},
    )
    rows = read(path, x="sensor.pm|sensor.rh", d="sensor.ref", **LONG)
    assert rows.tick == [1000 * (9 + HOUR * i) for i in (*range(6), 30)]
    expected = [[10, 50], [11, 51], [12, 52], [13, 52], [np.nan, 52], [15, np.nan], [40, np.nan]]
    np.testing.assert_equal(rows.x, expected)
    assert rows.d == [[1], [2], [None], [4], [None], [None], [None]]
    assert (rows.node[0], rows.account.incomplete, rows.recording.accounts[0].skipped) == ("log", 3, {})


def test_a_long_tables_nodes_come_from_its_series_names_or_a_column(tmp_path):
    sensors = history(tmp_path, a_pm={0: 1, 60: 2}, b_pm={1: 3, 61: 4})
    station = history(tmp_path, "station.csv", station_pm={2: 5, 62: 6})
    rows = read(sensors, station, x="sensor.{node}_pm", d="sensor.station_pm", **LONG)
    assert (rows.node, rows.x, rows.d) == (["a", "b"] * 2, [[1], [3], [2], [4]], [[5], [5], [6], [6]])
    with pytest.raises(FileError, match="no node has both"):
        read(sensors, station, x="sensor.a_pm", d="sensor.station_pm", **LONG)
    path = saved(tmp_path, "t,at,what,v\n0,a,pm,1\n0,a,ref,2\n0,b,PM10,9\n0,b,pm,3\n")
    rows = read(path, x="PM", d="ref", node="at", series="what", value="v", time="t")
    assert (rows.node, rows.x, rows.d) == (["a", "b"], [[1], [3]], [[2], [None]])


def test_a_placeholder_is_judged_within_its_series(tmp_path):
    path = history(tmp_path, pm={0: 5, 1: 9999}, lux={0: 9000, 1: 9999})
    assert read(path, x="sensor.lux", **LONG).x == [[9000], [9999]]
    with pytest.raises(FileError, match="--missing 9999"):
        read(path, x="sensor.pm", **LONG)


@pytest.mark.parametrize("time", [{"time": "time"}, {}])
def test_a_wide_table_gives_a_row_for_each_sensor(tmp_path, monkeypatch, time):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 10)
    rows = read(saved(tmp_path, WIDE), x="S{node}|s{node}_rh", d="ref", **time)
    assert (rows.node, rows.tick) == (["1", "2", "1", "2"], [tick * (1000 if time else 1) for tick in (0, 0, 1, 2)])
    assert (rows.x, rows.d) == ([[10, 50], [20, 60], [11, 51], [22, 62]], [[1], [1], [None], [3]])
    assert rows.account.skipped == {"every feature is missing": 1, "'s1 (ppb)' is not a number": 1}


def test_a_word_that_only_begins_as_the_numbered_columns_do_is_no_sensor(tmp_path):
    rows = read(saved(tmp_path, "s1,s2,station\n5,6,7\n"), x="s{node}")
    assert (rows.node, rows.account.notes) == (["1", "2"], ["left out, since the nodes go by number: station"])
    assert read(saved(tmp_path, "sa,sb\n5,6\n"), x="s{node}").node == ["a", "b"]
    assert read(saved(tmp_path, "s_1,s_roof\n5,6\n"), x="s_{node}").node == ["1", "roof"]


def test_a_sensor_that_lacks_one_of_its_columns_is_named(tmp_path):
    rows = read(saved(tmp_path, "pm_a,pm_b,rh_a\n5,6,7\n"), x="pm_{node}|rh_{node}")
    assert (rows.node, rows.account.notes) == (["a"], ["left out, since their nodes lack another column: pm_b"])


def test_a_bare_node_takes_every_other_column_of_numbers(tmp_path):
    path = saved(tmp_path, "time,roof,note,ref,park\n0,1,ok,2,3\n")
    assert read(path, x="{node}", d="ref", time="time").node == ["park", "roof"]


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        ("t,what,v\n0,pm,1\n0,ref,2\n", {"x": "pm", "time": "t"}, "add --series 'what' --value 'v'"),
        ("entity_id,state,t\nsensor.rh,1,0\n", {"x": "pm", "time": "t"}, "add --series 'entity_id' --value 'state'"),
        ("t,pm_roof,pm_park\n0,1,2\n", {"x": "pm"}, "write --x 'pm_{node}'$"),
        ("t,s1,s2\n0,1,2\n", {"x": "pm", "node": "id"}, "write --x 's{node}' and leave out --node"),
        ("t,pm,rh\n0,1,2\n", {"x": "wind"}, "the columns are 't', 'pm', 'rh'$"),
        ("t,pm,rh\n0,1,2\n", {"x": "s{node}"}, "no node with a column for 's{node}'"),
    ],
)
def test_a_missing_column_names_the_option_for_the_tables_shape(tmp_path, content, options, advice):
    with pytest.raises(FileError, match=advice):
        read(saved(tmp_path, content), **options)


def workbook(path, **sheets):
    """As little XLSX as a reader takes. A tuple is a date, as a count of days."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c s="1"><v>{value[0]}</v></c>' if isinstance(value, tuple) else f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(path, "w") as book:
        names = "".join(f'<sheet name="{name}" sheetId="{i}" r:id="r{i}"/>' for i, name in enumerate(sheets))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        links = [
            f'<Relationship Id="r{i}" Type="{kind}/worksheet" Target="worksheets/{i}.xml"/>' for i in range(len(sheets))
        ]
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{''.join(links)}</Relationships>")
        main = f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        book.writestr(
            "xl/styles.xml", '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>'
        )
        for i, rows in enumerate(sheets.values()):
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{i}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return path


def test_a_workbook_is_read_like_any_table_from_the_sheet_that_has_the_columns(tmp_path):
    table = [
        ["Roof, January"],
        [],
        ["time", "id", "pm"],
        [(45322.5,), 7, 1.234],
        [(45323,), 7, "2,5"],
        [(45324,), 7, "3,5"],
    ]
    rows = read(workbook(tmp_path / "a.xlsx", notes=[["pm is raw"]], data=table), x="pm", node="id", time="time")
    assert (rows.node, rows.x) == (["7"] * 3, [[1.234], [2.5], [3.5]])
    assert rows.tick[:2] == [utc(2024, 1, 31, 12), utc(2024, 2, 1)]


def test_one_of_several_sheets_is_never_chosen_silently(tmp_path):
    path = workbook(tmp_path / "a.xlsx", roof=[["pm"], [1]], park=[["pm"], [2]])
    with pytest.raises(FileError, match=r"--sheet.*'roof', 'park'"):
        read(path, x="pm")
    assert read(path, x="pm", parts="Park").x == [[2]]
    assert read(path, x="pm", parts="roof|park").node == ["roof", "park"]


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "t": pa.array(
            [datetime(2024, 1, 31, hour, tzinfo=UTC) for hour in (1, 2, 3)], pa.timestamp("us", "Asia/Tokyo")
        ),
        "n": pa.array(["a", "b", None]).dictionary_encode(),
        "tags": [[1], [], [2]],
        "x": pa.array([1, -2, 3], pa.int16()),
        "d": [0.1 + 0.2, None, 1.0],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    rows = read(tmp_path / "a.parquet", x="x", d="d", node="n", time="t")
    assert (rows.node, rows.x, rows.d) == (["a", "b"], [[1], [-2]], [[0.1 + 0.2], [None]])
    assert (rows.tick[0], rows.recording.zoned) == (utc(2024, 1, 31, 1), {True})
    with pytest.raises(FileError, match="damaged"):
        read(saved(tmp_path, (tmp_path / "a.parquet").read_bytes()[:-20]), x="x")
