import numpy as np
import pytest

from sensorfit.bridges.lsl import Ticks
from tests.headset import can_isolate, trial


def test_ticks_ignore_jitter_keep_gaps_and_give_their_stamps_back():
    ticks, stamps = Ticks(100, clock_start=1000), np.array([5.0, 5.03, 5.02, 5.03, 7.03, 7.04])
    given = np.concatenate([ticks.of(stamps[:4]), ticks.of(stamps[4:])])
    assert (given - 100_500).tolist() == [0, 1, 2, 3, 203, 204]
    np.testing.assert_array_equal(ticks.stamps(np.append(given, 100_600)), np.append(stamps, np.nan))


@pytest.mark.skipif(not can_isolate(), reason="needs unshare and ip, to keep LSL off the machine's networks")
def test_a_headset_comes_back_whole_and_without_its_blinks(tmp_path):
    got = trial(tmp_path, channels=8, rate=250, seconds=40, chunk=50, paced=False)
    np.testing.assert_allclose(got["cleaned_stamps"], got["stamps"], rtol=0, atol=2e-3)
    assert (got["labels"].tolist(), set(got["units"])) == ([f"E{i}" for i in range(8)], {"microvolts"})
    peaks = (got["blink"] > 190) & (np.arange(len(got["blink"])) > 10 * 250)
    assert abs(got["cleaned"][peaks, 0].mean()) < 20
    assert "no stream called 'cup' appeared in 0 s; those in sight: 'cap' (EEG)" in str(got["refusal"])
    assert got["status"] == 0
