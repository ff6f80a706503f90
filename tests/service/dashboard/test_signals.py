"""The view of signals, in a real browser against a real server."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from sensorfit.simulators.mixtures import Waveforms
from tests.servers import wait_for
from tests.service.dashboard.pages import MARKUP, PHONE, confirm, feed, inked, overflows

RATE = 200


def send_wave(network, ticks, hertz=1.0):
    """A sine in channel 0 of nodes a and b, in opposite phase, and noise in channel 1."""
    wave = 30 * np.sin(2 * np.pi * hertz * np.array(ticks)[:, None] / RATE) * [1, -1]
    x = np.stack([wave, np.random.default_rng(ticks[0]).laplace(0, 10, wave.shape)], axis=2)
    with network.stream() as stream:
        stream.send_rounds(None, x, ticks=ticks)
    network.flush()


def first_channel(page):
    """Its heights at each tenth of a second of the five that are shown."""
    canvas = page.locator("[data-group=Channels] canvas").first
    heights = inked(canvas)
    return heights[np.linspace(0, len(heights), 101).astype(int)[1::2]]


def shows(page, expected, what):
    def matches():
        heights, drawn = first_channel(page), ~np.isnan(expected)
        return (np.isnan(heights) != drawn).all() and np.corrcoef(heights[drawn], expected[drawn])[0, 1] > 0.98

    wait_for(matches, what=what)


def test_time_on_the_page_is_time_in_the_ticks_through_a_gap_and_a_pause(page, server, client, name):
    network = client.create(name, {"kind": "iva", "nodes": ["a", "b"], "channels": 2, "sample_rate": RATE})
    send_wave(network, range(5 * RATE))
    seconds = np.arange(0.05, 5, 0.1)
    wave = np.sin(2 * np.pi * seconds)
    page.goto(f"{server.url}/#/{name}")
    shows(page, wave, "what was sent before the page opened")
    expect(page.locator("[data-group=Channels] .axis span")).to_have_text(["−5", "−4", "−3", "−2", "−1", "0 s"])
    expect(page.locator("[data-group=Channels] bdi")).to_have_text(["x0", "x1"])
    expect(page.locator(".scale:visible").first).to_have_text(re.compile(r"±\d+"))

    page.get_by_role("button", name="Pause").click()
    send_wave(network, range(7 * RATE, 8 * RATE))
    expect(page.locator(".node dl")).to_contain_text("Samples1,200")
    shows(page, wave, "the paused picture")
    with_gap = np.where((seconds > 2) & (seconds < 4), np.nan, wave)
    page.get_by_label("Node shown").select_option("b")
    shows(page, -with_gap, "another node while paused")
    page.get_by_label("Node shown").select_option("a")
    page.get_by_role("button", name="Resume").click()
    send_wave(network, range(8 * RATE, 9 * RATE))
    shows(page, np.roll(with_gap, -10), "a gap of two seconds")
    expect(page.locator(".age")).to_have_text(re.compile(r"ends \d+ s ago"))

    network.update(remove_nodes=["a"])
    expect(page.locator(".node .detail")).to_contain_text("has no node")
    expect(page.locator(".wave")).to_have_count(0)


def test_sources_have_their_spectrum_and_pattern_and_a_click_removes_or_keeps_one(page, server, client, name):
    spec = {"kind": "iva", "nodes": ["a"], "channels": 4, "references": [MARKUP], "sample_rate": 250}
    network = client.create(name, spec)
    node = feed(network, Waveforms(1), 6000)["nodes"]["a"]
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/#/{name}")
    removed = page.locator("[data-group=Removed] .wave")
    expect(removed.locator("p")).to_contain_text(f"source 0similarity {node['similarity'][0]:.2f} to {MARKUP}")
    expect(removed.locator(".pattern")).to_have_text(f"most in x{np.abs(node['mixing'])[:, 0].argmax()}")
    peaks = page.locator("[data-group=Sources] .spectrum")
    expect(peaks).to_have_text([re.compile("Hz")] * 3)
    hertz = sorted(float(text.split()[1]) for text in peaks.all_inner_texts())
    assert hertz == pytest.approx([1.93, 3.07, 4.31], abs=0.5)

    last = page.locator("[data-group=Sources] .wave").last
    last.scroll_into_view_if_needed()
    for part in (page.locator(".signals h2"), page.get_by_role("button", name="Pause"), removed):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert not overflows(page)
    confirm(page, last.get_by_role("button", name="Remove"))
    expect(removed.locator("bdi")).to_have_text(["source 0", "source 3"])
    confirm(page, removed.first.get_by_role("button", name="Keep"))
    expect(removed.locator("bdi")).to_have_text(["source 3"])
    assert network.estimates()["nodes"]["a"]["removed"] == [3]
    confirm(page, page.get_by_role("button", name="Choose automatically"))
    expect(removed.locator("bdi")).to_have_text(["source 0"])


def test_blinks_are_not_counted_as_a_reference_to_send(page, server, client, name):
    client.create(name, {"kind": "iva", "nodes": ["a"], "channels": 4, "sample_rate": 250, "blinks": True})
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".heading")).to_contain_text("4 channels · finds blinks · 250 Hz")


def test_a_reference_that_matches_nothing_marks_no_row_and_pages_go_by_names(page, server, client, name):
    network = client.create(name, {"kind": "iva", "nodes": ["a"], "channels": 20, "sources": 3, "references": ["eog"]})
    random = np.random.default_rng(0)
    with network.stream() as stream:
        stream.send_rounds(random.normal(size=6000), random.laplace(size=(6000, 1, 20)))
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator("[data-group=Sources] p").first).to_have_text(re.compile(r"source 0similarity −?0\.0\d to eog"))
    expect(page.locator("[data-group=Removed]")).to_be_hidden()
    expect(page.locator(".node .state")).to_be_in_viewport()
    page.get_by_label("Channels shown").select_option("x16 to x19")
    expect(page.locator("[data-group=Channels] bdi")).to_have_text(["x16", "x17", "x18", "x19"])

    network.update(node_channels={"a": [f"x{i}" for i in range(1, 20)]})
    expect(page.locator(".signals")).to_contain_text("no recent samples")  # and so no old column under a new name


def test_mains_in_a_raw_trace_does_not_bury_the_cleaned_ones(page, server, client, name):
    network = client.create(name, {"kind": "iva", "nodes": ["a"], "channels": 2, "sample_rate": 250, "notch": 50})
    x = np.random.default_rng(0).laplace(0, 5, (3000, 1, 2))
    x[:, 0, 0] += 600 * np.sin(2 * np.pi * np.arange(3000) / 5)
    with network.stream() as stream:
        stream.send_rounds(None, x)
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator("[data-group=Channels] .remark")).to_have_text(["raw ±1000", ""])
    expect(page.locator("[data-group=Channels] .scale")).to_have_text(["±50", "±50"])
