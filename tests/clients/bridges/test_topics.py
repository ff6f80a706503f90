from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from sensorfit.bridges.topics import Pattern, as_level, filters
from sensorfit.protocol.errors import BadRequest

TOPICS = ["/".join(levels) for depth in (1, 2, 3, 4) for levels in product("abc", repeat=depth)]
patterns = st.tuples(st.lists(st.sampled_from("ab+"), max_size=3), st.sampled_from("ab+#")).map(
    lambda parts: "/".join([*parts[0], parts[1]])
)


@given(st.lists(patterns, min_size=1, max_size=4))
def test_a_topic_that_a_pattern_matches_comes_through_exactly_one_filter(texts):
    subscribed = filters(map(Pattern, texts))
    for topic in TOPICS:
        wanted = [bool(Pattern(text).match(topic)) for text in texts]
        assert wanted == [topic_matches_sub(text, topic) for text in texts]
        if any(wanted):
            assert sum(topic_matches_sub(each, topic) for each in subscribed) == 1


def test_filters_that_do_not_overlap_stay_as_they_are():
    assert filters(map(Pattern, ["air/{node}/{field}", "station/pm"])) == ["air/+/+", "station/pm"]


@pytest.mark.parametrize("text", ["", "a/#/b", "a+/b", "dev-{node}", "{name}", "{node}/{node}", "$share/g/a", "a\0"])
def test_a_pattern_that_no_broker_would_take_is_refused(text):
    with pytest.raises(BadRequest, match="topic"):
        Pattern(text)


def test_a_name_stays_one_level():
    assert as_level("roof é:1") == "roof é:1"
    assert as_level("a/+#%\n\uffff") == "a%2F%2B%23%25%0A%EF%BF%BF"
