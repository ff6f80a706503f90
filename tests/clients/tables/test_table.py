import bz2
import gzip
import lzma

import numpy as np
import pytest

from sensorfit.tables import source, spool
from sensorfit.tables.selection import FileError
from tests.clients.tables.reading import read, saved, utc

PLAIN = """time,node,ref,pm,rh
2024-01-31T10:00:00,a,11.5,20.25,1001.5
2024-01-31T10:00:00,b,11.5,21,1002
2024-01-31T11:00:00,a,,-3.5,1003.25
"""
HEADER, *ROWS = PLAIN.splitlines()
BODY = "\n".join(ROWS) + "\n"
SEMICOLONS = PLAIN.replace(",", ";")
COLUMNS = {"time": "time", "node": "node", "d": "ref", "x": "pm|rh"}

SAVED_AS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "padded with spaces": PLAIN.replace(",,", ",NA,").replace(",", "   "),
    "space after the comma": PLAIN.replace(",", ", "),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace(";100", ";1.00"),
    "thousands commas": SEMICOLONS.replace(";100", ";1,00"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace(";100", ";1\u00a000"),
    "quoted decimal commas": "".join(f'"{line}"\n' for line in SEMICOLONS.replace(".", ",").split()).replace(
        ";", '","'
    ),
    "quoted and spaced": "".join(f'"{line}"\n' for line in PLAIN.split()).replace(",", '", "'),
    "titles": f'sep=,\nExport of 3 rows\n"Site: A, B",1\n\n{PLAIN}',
    "commented header": f"# {PLAIN}",
    "units": f"{HEADER}\nUTC,,µg/m³,µg/m³,%\n,,Avg,Avg,Smp\n{BODY}",
    "units in cells": PLAIN.replace("11.5", "11.5 µg/m³")
    .replace("1001.5", "1001.5%")
    .replace("02\n", "02%\n")
    .replace("3.25", "3.25%"),
    "units in names": f'Time,NODE ,Ref (µg/m³),PM [µg],"RH, %"\n{BODY}',
    "separator at each end": PLAIN.replace("\n", ",\n"),
    "separator at the end of rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty rows": f"{HEADER}\n{ROWS[0]}\n\n   \n{ROWS[1]}\n,,,,\n{ROWS[2]}\n\n",
    "line break in a note": f'{HEADER},note\n{ROWS[0]},"a\nb, 1"\n{ROWS[1]},\n{ROWS[2]},\n',
    "stray quote in a note": f'{HEADER},note\n{ROWS[0]},"wet\n{ROWS[1]},\n{ROWS[2]},\n',
    "line break in a name": PLAIN.replace("pm", '"pm\n(µg)"'),
    "tabs, and spaces in cells": PLAIN.replace(",", "\t").replace("T", " ").replace("\t100", "\t1 00"),
    "tabs in the header only": HEADER.replace(",", "\t") + "\n" + BODY.replace(",,", ",NA,").replace(",", " "),
    "spare separators": f"{HEADER}\n{ROWS[0]},,\n{ROWS[1]}\n{ROWS[2]}\n",
    "notes left off": f"{HEADER},note\n{ROWS[0]},wet\n{ROWS[1]}\n{ROWS[2]}\n",
    "newest first": "\n".join([HEADER, ROWS[2], ROWS[0], ROWS[1]]),
    "typographic minus": PLAIN.replace("-3.5", "−3.5"),
    "minus as brackets": PLAIN.replace("-3.5", "(3.5)"),
    "trailing minus": PLAIN.replace("-3.5", "3.5-"),
    "full-width digits": PLAIN.replace("20.25", "２０．２５"),
    "missing as a word": PLAIN.replace(",,", ",n/a,"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
}


def assert_plain(rows):
    assert rows.node == ["a", "b", "a"]
    assert rows.tick == [utc(2024, 1, 31, 10)] * 2 + [utc(2024, 1, 31, 11)]
    assert rows.x == [[20.25, 1001.5], [21, 1002], [-3.5, 1003.25]]
    assert rows.d == [[11.5], [11.5], [None]]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_plain(read(saved(tmp_path, SAVED_AS[form]), **COLUMNS))


@pytest.mark.parametrize("content", [BODY, PLAIN, f"My logger\n{PLAIN}", f"0,1,2,3,4\n{BODY}"])
def test_columns_go_by_number_with_or_without_a_header(tmp_path, content):
    first = 0 if content.startswith("0,") else 1
    time, node, d, *x = (str(first + i) for i in range(5))
    assert_plain(read(saved(tmp_path, content), time=time, node=node, d=d, x="|".join(x)))


@pytest.mark.parametrize(
    ("content", "advice", "followed"),
    [
        (PLAIN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (SAVED_AS["thousands spaces"].encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
        (PLAIN.replace(",,", ",-200,"), "--missing -200", {"missing": "-200"}),
        (PLAIN.replace(",,", ",-9999.0,"), "--missing -9999", {"missing": "-9999"}),
    ],
)
def test_a_refusal_gives_advice_that_works(tmp_path, content, advice, followed):
    with pytest.raises(FileError, match=advice):
        read(saved(tmp_path, content), **COLUMNS)
    assert_plain(read(saved(tmp_path, content), **COLUMNS, **followed))


@pytest.mark.parametrize(("mark", "decimal"), [(",", "comma"), (".", "point")])
def test_a_mark_that_could_group_thousands_is_not_guessed(tmp_path, mark, decimal):
    path = saved(tmp_path, f"x;d\n1{mark}234;5\n987;6\n")
    with pytest.raises(FileError, match="--decimal point or --decimal comma"):
        read(path, x="x", d="d")
    assert read(path, x="x", d="d", decimal=decimal).x == [[1.234], [987]]
    assert read(path, x="x", d="d", decimal="point" if mark == "," else "comma").x == [[1234], [987]]


def test_a_mark_that_the_file_uses_in_both_ways_is_not_guessed(tmp_path):
    with pytest.raises(FileError, match="'1,360' in column 'b'"):
        read(saved(tmp_path, "a;b;c\n2,6;1,360;1,046\n2;1,292;955\n"), x="a|b")


@pytest.mark.parametrize("separator", [",", ", ", "\t", ";"])
@pytest.mark.parametrize(("node", "x"), [("site", "pm"), ("1", "2")])
def test_spaces_in_names_are_not_taken_for_the_separator(tmp_path, separator, node, x):
    rows = read(saved(tmp_path, "site,pm\nHall 1 2 b,5\nHall 3 4 b,6\n".replace(",", separator)), node=node, x=x)
    assert (rows.node, rows.x) == (["Hall 1 2 b", "Hall 3 4 b"], [[5], [6]])


def test_numbers_in_different_units_are_not_mixed(tmp_path):
    rows = read(saved(tmp_path, "n,x\n1,950\n2,1.2k\n"), x="x")
    assert (rows.x, rows.account.skipped) == ([[950]], {"'x' is not a number": 1})


def test_names_that_look_alike_are_one_node_or_pointed_out(tmp_path):
    rows = read(saved(tmp_path, "n,x\nZ\u00fcrich,1\nZu\u0308rich ,2\nroof,3\nRoof,4\n"), node="n", x="x")
    assert rows.recording.nodes == ["Roof", "Z\u00fcrich", "roof"]
    assert "'Roof' and 'roof' differ only in letter case" in rows.account.lines()[-1]


def test_each_column_keeps_its_own_decimal_mark(tmp_path):
    rows = read(saved(tmp_path, "a;b\n1.234;1.234\n0.5;2,5\n"), x="a|b")
    assert rows.x == [[1.234, 1234], [0.5, 2.5]]


def test_totals_are_not_taken_for_rows_where_no_time_gives_them_away(tmp_path):
    rows = read(saved(tmp_path, "site,x\nMax,1\nb,2\nMax,3\n\nTotal,6\nAverage:,2\n,\n"), x="x")
    assert (rows.x, rows.account.skipped) == ([[1], [2], [3]], {"a row of totals": 2})


def test_a_numbered_node_keeps_its_name_through_a_spreadsheet(tmp_path):
    path = saved(tmp_path, 'n,x\n15996,1\n15996.0,1\n"15,996",1\n007,1\n1.10,1\n10.100.100.100,1\n')
    assert set(read(path, node="n", x="x").node) == {"15996", "007", "1.10", "10.100.100.100"}


def test_a_round_number_among_its_like_is_a_measurement(tmp_path):
    assert read(saved(tmp_path, "x,d\n-200,999\n-180,998\n"), x="x", d="d").x == [[-200], [-180]]
    assert read(saved(tmp_path, "x,d\n-200,1\n3,2\n"), x="x", d="d", missing="none").x == [[-200], [3]]


def test_every_skipped_row_is_accounted_for(tmp_path):
    bad = ["2024-02-01,a,1,ERR,5", "2024-02-01,a,1,,", "2024-02-01,,1,2,5", "Total,a,1,2,5", "2024-02-01,a,1,2"]
    bad += ["2024-02-01,a,1,2,inf", "2024-02-01,a,1,2,1e200", "2024-02-01,a,<5,2,5", "2024-02-01,a,1,2,5,9", HEADER]
    rows = read(saved(tmp_path, PLAIN + "\n".join(bad)), **COLUMNS)
    assert_plain(rows)
    assert (rows.account.rows, rows.account.unlabelled) == (13, 1)
    assert rows.account.skipped == {
        "too few or too many cells": 2,
        "no readable time": 2,
        "no node name": 1,
        "'pm' is not a number": 1,
        "every feature is missing": 1,
        "'rh' is not a number": 2,
        "'ref' is not a number": 1,
    }
    assert "  1 skipped: 'pm' is not a number, such as 'ERR'" in rows.account.lines()


def test_an_empty_cell_is_a_missing_feature_and_its_row_is_not_learnt_from(tmp_path):
    rows = read(saved(tmp_path, "d,x,y\n1,,2\n3,4,5\n"), x="x|y", d="d")
    np.testing.assert_equal(rows.x, [[np.nan, 2], [4, 5]])
    assert (rows.d, rows.account.incomplete) == ([[1], [3]], 1)
    np.testing.assert_equal(rows.recording.samples(rows.rows).d, [[np.nan], [3]])


@pytest.mark.parametrize(("end", "unfinished"), [("b,4,5", [("b", 0)]), ("b,4,5\n", []), ("b,4", []), ("b,4,ERR", [])])
def test_a_row_whose_line_has_no_end_is_kept_and_marked(tmp_path, end, unfinished):
    rows = read(saved(tmp_path, f"n,d,x\na,1,2\na,2,3\n{end}"), x="x", d="d", node="n")
    assert rows.recording.unfinished == unfinished


def test_a_binary_file_gets_no_advice_about_encodings(tmp_path):
    noise = np.random.default_rng(0).normal(0, 300, 4000)
    for content in (noise.tobytes(), (noise / 10).astype("i2").tobytes(), gzip.compress(noise.tobytes()), bytes(5000)):
        with pytest.raises(FileError, match="binary file") as refusal:
            read(saved(tmp_path, content), x="1")
        assert "--encoding" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no usable row"),
        (PLAIN.replace("rh", "rhum"), "no column 'rh' .*did you mean 'rhum'"),
        (PLAIN.replace("rh", "pm"), "could be column 4 .* or 5"),
        (BODY, "no header .* by number"),
        (PLAIN.replace(".", ","), "5 names, but rows have"),
        (PLAIN.replace(",,", ",0,").replace(",", " ").replace("T", " "), "5 names, but rows have 6"),
        (PLAIN.replace(",a,", ",é,").encode("cp1252"), "--encoding"),
        (PLAIN.replace(",a,", f",{'a' * 300},"), "no node name"),
        (gzip.compress(PLAIN.encode())[:-20], "Compressed file ended"),
        (gzip.compress(PLAIN.encode())[:10] + b"\xff" * 99, "(?i)invalid"),
        (b"PK\x03\x04" + bytes(99), "no workbook that can be read"),
        (f"{PLAIN}time,node,pm,ref,rh\n{BODY}", "a second header has 'ref' in column 4"),
        ("x" * 5_000_000, "a line is longer"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_read_names_itself_and_the_cause(tmp_path, content, cause):
    with pytest.raises(FileError, match=cause) as error:
        read(saved(tmp_path, content), **COLUMNS)
    assert "log.csv" in str(error.value)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(FileError, match=path.name):
            read(path, **COLUMNS)


def test_files_are_nodes_and_a_skipped_row_keeps_them_in_step(tmp_path):
    ten = saved(tmp_path, gzip.compress(b"x,d\n1,1\n,2\n3,3\n"), "s10.csv.gz")
    rows = read(ten, saved(tmp_path, "D;X\n4;4\n5;5\n6;6\n", "s2.txt"), x="x", d="d")
    assert rows.recording.nodes == ["s2", "s10"]
    assert sorted(zip(rows.tick, rows.x, strict=True)) == [(0, [1]), (0, [4]), (1, [5]), (2, [3]), (2, [6])]


def test_files_of_one_name_are_told_apart_by_folder(tmp_path):
    paths = [saved(tmp_path, "x,d\n1,2\n", f"{site}/log.csv") for site in "ab"]
    assert read(*paths, x="x", d="d").node == ["a/log", "b/log"]
    with pytest.raises(FileError, match="twice"):
        read(paths[0], paths[0], x="x", d="d")


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("characters", [700, 10**6])
def test_rows_come_in_order_and_ticks_whole_whatever_the_blocks(tmp_path, monkeypatch, characters, timed):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", characters)
    monkeypatch.setattr(spool, "WINDOW_BYTES", 5000)
    monkeypatch.setattr(spool, "RUN_BYTES", 9000)
    random = np.random.default_rng(0)
    time, node = random.integers(0, 300, 2000).tolist(), random.integers(0, 7, 2000).tolist()
    path = saved(tmp_path, "t,n,x\n" + "".join(f"{time[i]},{node[i]},{i}\n" for i in range(2000)))
    rows = read(path, x="x", node="n", **({"time": "t"} if timed else {}))
    tick = [1000 * time[i] if timed else node[:i].count(node[i]) for i in range(2000)]
    expected = sorted((tick[i], [i], str(node[i])) for i in range(2000))
    assert list(zip(rows.tick, rows.x, rows.node, strict=True)) == expected


def test_windows_are_bounded_and_never_split_a_tick(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "WINDOW_BYTES", 24 * 256)
    with (tmp_path / "spool").open("w+b") as file:
        kept = spool.Spool(file, 1, 0)
        for first in range(0, 9000, 1000):
            rows = kept.empty(1000)
            rows["tick"] = np.arange(first, first + 1000) // 7
            kept.append(rows)
        ticks = [rows["tick"] for rows in kept.windows()]
    assert np.concatenate(ticks).tolist() == (np.arange(9000) // 7).tolist()
    assert max(map(len, ticks)) < 300
    assert all(len(tick) % 7 == 0 for tick in ticks[:-1])
