import pytest

from sensorfit.protocol.errors import BadRequest
from sensorfit.protocol.times import parse_time, time_zone

NOON = 1_706_702_400_250


@pytest.mark.parametrize(
    "value",
    [
        1_706_702_400.25,
        "1706702400250",
        NOON * 10**3,
        NOON * 10**6 + 999_999,
        "2024-01-31T12:00:00.25Z",
        "2024-01-31 07:00:00.250-05:00",
    ],
)
def test_counts_and_iso_text_give_the_same_tick(value):
    assert parse_time(value, time_zone("Asia/Tokyo")) == (NOON, False)


def test_text_without_a_zone_takes_the_given_one_or_says_that_it_is_assumed():
    assert parse_time("2024-01-31T12:00:00.25") == (NOON, True)
    assert parse_time("2024-01-31T13:00:00.25", time_zone("Europe/Paris")) == (NOON, False)
    assert parse_time("2024-01-31T07:00:00.25", time_zone("-05:00")) == (NOON, False)


@pytest.mark.parametrize("value", [None, True, -1, "nan", 1e300, 10**400, "soon", [1], "31/01/2024"])
def test_anything_else_is_refused(value):
    with pytest.raises(ValueError, match="ISO 8601"):
        parse_time(value)


@pytest.mark.parametrize("name", ["Paris", "", "../etc", "+25:00"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(BadRequest, match="no time zone"):
        time_zone(name)
