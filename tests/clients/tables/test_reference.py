from contextlib import ExitStack
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from sensorfit.tables import spool
from sensorfit.tables.selection import FileError
from sensorfit_service.cli.file_inputs import read_files
from sensorfit_service.cli.file_options import FileOptions
from tests.clients.tables.reading import saved, utc

SENSORS = "time,node,pm\n" + "".join(
    f"2024-01-31 {minute // 60:02}:{minute % 60:02},{node},{minute + offset}\n"
    for minute in range(0, 240, 20)
    for node, offset in (("a", 0), ("b", 1000))
)
HOURLY = "Date;Hour;PM25\n31.01.2024;0;1,5\n31.01.2024;1;2,5\n31.01.2024;2;NA\n31.01.2024;3;4,5\n"


def joined(folder, reference=HOURLY, sensors=SENSORS, **more):
    """The mean that each reference labels at each node. Every row comes before the reference that covers it."""
    more = {"reference_time": ["date", "hour"], "reference": saved(folder, reference, "station.csv"), **more}
    options = FileOptions([saved(folder, sensors)], d=["pm25"], x=["pm"], node="node", time=["time"], **more)
    with ExitStack() as resources:
        recording = read_files(options, False, resources, lambda *_: None)
        found = SimpleNamespace(node=[], x=[], d=[], account=recording.accounts[-1], recording=recording)
        seen = recording.spool.empty(0)
        for rows, references in recording.batches():
            seen = np.concatenate([seen, rows])
            for each, (i, node) in product(references, enumerate(recording.nodes)):
                own = seen[(seen["node"] == i) & (each.start <= seen["tick"]) & (seen["tick"] < each.stop)]
                if len(own) and each.d is not None and node in (each.nodes or [node]):
                    found.node.append(node)
                    found.x.append(own["x"].mean(axis=0).tolist())
                    found.d.append([each.d])
    return found


@pytest.mark.parametrize(
    ("stamp", "means"), [("start", [20, 80, 200]), ("end", [0, 40, 160]), ("middle", [10, 60, 180])]
)
def test_sensor_rows_are_averaged_over_the_references_interval(tmp_path, stamp, means):
    rows = joined(tmp_path, reference_stamp=stamp)
    assert rows.node == ["a", "b"] * 3
    assert rows.recording.references.ticks.tolist() == [utc(2024, 1, 31, hour) for hour in range(4)]
    assert rows.x == [[mean + offset] for mean in means for offset in (0, 1000)]
    assert rows.d[::2] == [[1.5], [2.5], [4.5]]


def test_a_gap_in_the_reference_is_not_bridged(tmp_path):
    rows = joined(tmp_path, HOURLY.replace("31.01.2024;2;NA\n", ""))
    assert rows.x[::2] == [[20], [80], [200]]
    assert rows.account.unlabelled == 6


def test_a_reading_can_be_shorter_than_the_step(tmp_path):
    assert joined(tmp_path, reference_interval=1800).x[::2] == [[10], [70], [190]]


def test_a_longer_interval_averages_the_reference_too(tmp_path):
    rows = joined(tmp_path, reference_interval=7200)
    assert (rows.x[::2], rows.d[::2]) == ([[50], [170]], [[2], [4.5]])


def test_daily_sensor_rows_are_not_paired_with_one_hour_unasked(tmp_path):
    daily = "time,node,pm\n2024-01-31,a,7\n2024-02-01,a,8\n"
    with pytest.raises(FileError, match="--reference-interval 86400"):
        joined(tmp_path, sensors=daily)
    assert joined(tmp_path, sensors=daily, reference_interval=86400).d == [[8.5 / 3]]


def test_the_reference_has_its_own_encoding_and_letter_case(tmp_path):
    reference = "time;node;pm25\n2024-01-31 00:00;B;1\n2024-01-31 01:00;B;2\n".encode("utf-16")
    with pytest.raises(FileError, match="--reference-encoding utf-16"):
        joined(tmp_path, reference, reference_time=None)
    assert joined(tmp_path, reference, reference_time=None, reference_encoding="utf-16").node == ["b", "b"]


def test_the_references_node_column_can_be_named_or_ignored(tmp_path):
    station = "node,beside,date,hour,pm25\nmast,b,2024-01-31,1,7\nmast,b,2024-01-31,2,8\n"
    with pytest.raises(FileError, match="--reference-node none"):
        joined(tmp_path, station)
    assert joined(tmp_path, station, reference_node="none").node == ["a", "b"] * 2
    assert joined(tmp_path, station, reference_node="beside").node == ["b"] * 2


def test_a_reference_that_names_nodes_serves_only_those(tmp_path):
    rows = joined(tmp_path, "node,date,hour,pm25\nb,2024-01-31,1,7\nb,2024-01-31,2,8\nc,2024-01-31,0,9\n")
    assert (rows.node, rows.x, rows.d) == (["b", "b"], [[1080], [1140]], [[7], [8]])
    assert rows.recording.nodes == ["a", "b"]
    assert rows.account.notes == ["no sensor takes the reference's rows for 'c'"]


def test_zones_must_be_known_for_both_files_or_neither(tmp_path):
    in_utc = SENSORS.replace(",a,", "Z,a,").replace(",b,", "Z,b,")
    with pytest.raises(FileError, match="--reference-timezone"):
        joined(tmp_path, sensors=in_utc)
    assert joined(tmp_path, sensors=in_utc, reference_timezone="-01:00").x[::2] == [[80], [140]]


def test_files_that_do_not_overlap_show_their_spans(tmp_path):
    with pytest.raises(FileError, match=r"sensors run from 2024-01-31T00:00:00Z .* reference from 2023-01-31"):
        joined(tmp_path, HOURLY.replace("2024", "2023"))


def test_means_match_a_loop_across_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "WINDOW_BYTES", 2000)
    random = np.random.default_rng(0)
    second, node, pm = random.integers(0, 7200, 900), random.integers(0, 3, 900), random.normal(size=900)
    sensors = "time,node,pm\n" + "".join(f"{t},{n},{v}\n" for t, n, v in zip(second, node, pm, strict=True))
    reference = "time,pm25\n" + "".join(f"{start},1\n" for start in range(0, 7200, 1200))
    rows = joined(tmp_path, reference, sensors, reference_time=None)
    expected = [[pm[(second // 1200 == i) & (node == n)].mean()] for i in range(6) for n in range(3)]
    np.testing.assert_allclose(rows.x, expected)
