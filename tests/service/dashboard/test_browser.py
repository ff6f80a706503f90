"""The dashboard in a real browser, against a real server."""

import re
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect

from sensorfit import Client
from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.mixtures import Waveforms
from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import FleetStream
from tests.servers import Server, wait_for

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 740}


def feed(network, stream, rounds):
    with network.stream() as sending:
        sending.send_rounds(*stream.take(rounds)[:2])
    return network.flush()


def figure(page, label):
    return page.locator(f"[data-figure={label}]")


def picture(page, card):
    return page.locator(f".card.{card} canvas").evaluate("canvas => canvas.toDataURL()")


def in_decibels(value):
    return f"{value:.1f} dB".replace("-", "−")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_curves_move_beside_the_theory(page, server, client, name):
    fleet = paper_fleet()
    network = client.create(name, fleet.spec(step_size=0.02, combination="uniform"))
    network.set_truth(fleet.truth()["nodes"])
    stream = FleetStream(fleet, seed=1)
    feed(network, stream, 300)
    theory = network.theory()
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".msd .legend")).to_contain_text(f"Theory{in_decibels(theory['steady_state_db'])}")
    expect(page.locator(".node dl")).to_contain_text("Samples300")
    before = {card: picture(page, card) for card in ("msd", "error", "node")}

    latest = feed(network, stream, 100)
    expect(figure(page, "MSD")).to_contain_text(f"{in_decibels(latest['msd']['db'])}against the truth")
    expect(page.locator(".msd .legend")).to_contain_text(f"True{in_decibels(latest['msd']['db'])}")
    expect(page.locator(".error .legend")).to_contain_text("round 400")
    wait_for(lambda: all(picture(page, card) != old for card, old in before.items()), what="the curves to move")
    shown = [float(text.replace("−", "-")) for text in page.locator(".node .legend b").all_inner_texts()]
    assert shown == pytest.approx(latest["nodes"]["node-01"]["w"], rel=0.01)
    assert page.locator(".links").get_attribute("d").count("M") == len(fleet.links)


def test_it_goes_from_empty_to_live_and_survives_a_restart(page, own_server):
    page.goto(own_server.url)
    expect(page.locator("main")).to_contain_text(f"sensorfit simulate --url {own_server.url}")
    fleet = air_fleet(nodes=4)
    stream = FleetStream(fleet, seed=1)
    with Client(own_server.url) as client:
        network = client.create("air", fleet.spec(shared="all"))
        feed(network, stream, 50)
        expect(figure(page, "Samples")).to_contain_text("200round 50")
        expect(page.locator(".error .legend li", has_text="Solo filters")).to_be_visible()

        own_server.kill()
        expect(page.get_by_role("status")).to_have_text("Offline")
        expect(page.locator("#stale")).to_contain_text(re.compile(r"figures are \d+ s old"))
        expect(figure(page, "Samples")).to_contain_text("round 50")

        own_server.start()
        feed(network, stream, 25)
        expect(page.get_by_role("status")).to_have_text("Live")
        expect(page.locator("#stale")).to_be_hidden()
        expect(page.locator(".error .legend")).to_contain_text("round 75")
        expect(page.locator(".node dl")).to_contain_text("Samples75")

        network.delete()
        expect(page.get_by_role("heading", level=1)).to_have_text("No networks yet")


def test_a_server_that_is_not_ready_says_why_until_it_is(page, server):
    refusal = {"error": {"code": "unavailable", "message": "the kernels are being compiled"}}
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=refusal))
    page.goto(f"{server.url}/#/none")
    expect(page.locator("#starting")).to_contain_text("the kernels are being compiled")
    server.wait_until_ready()
    page.unroute("**/readyz")
    expect(page.locator("#starting")).to_be_hidden()


def test_names_are_text_everywhere(page, server, client, name):
    nodes = [MARKUP, "__proto__", "constructor", "a,b/c #?&%+", "w" * 256]
    spec = {"kind": "diffusion", "nodes": nodes, "links": list(pairwise(nodes)), "features": [MARKUP], "shared": "all"}
    network = client.create(name, spec)
    with network.stream() as stream:
        stream.send_rounds(np.ones((20, 5)), np.random.default_rng(0).normal(size=(20, 5, 1)))
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".rows bdi")).to_have_text(nodes)
    expect(page.locator(".node .legend bdi")).to_have_text(MARKUP)
    page.locator(".ring").hover(force=True)
    expect(page.locator(".tip b")).to_have_text(MARKUP)
    for row, node in enumerate(nodes):
        page.locator(".rows button").nth(row).click()
        expect(page.locator(".node h2")).to_have_text(node)
        expect(page.locator(".node dl")).to_contain_text("Samples20")
        assert not overflows(page)
    assert page.locator("main img").count() == 0

    page.locator(".rows button").nth(3).click()
    page.reload()
    expect(page.locator(".node h2")).to_have_text(nodes[3])
    page.goto(f"{server.url}/#/{MARKUP}")
    expect(page.get_by_role("heading", level=1)).to_have_text("No such network")
    expect(page.locator("main")).to_contain_text(MARKUP)


def test_the_keyboard_reaches_any_of_ten_thousand_nodes(page, server, client, name):
    fleet = air_fleet(nodes=10_000)
    network = client.create(name, fleet.spec(shared="all"))
    page.goto(f"{server.url}/#/{name}")
    chosen = page.locator(".node h2")
    expect(chosen).to_have_text("node-00001")
    expect(page.locator(".dots .quiet")).to_have_attribute("d", re.compile(r"^(M[\d. ]+h0){10000}$"))
    assert page.locator("main *").count() < 1000

    page.locator(".rows button").first.press("ArrowDown")
    expect(chosen).to_have_text("node-00002")
    page.get_by_label("Find a node").fill("05050")
    page.keyboard.press("Enter")
    expect(chosen).to_have_text("node-05050")
    page.get_by_role("application").press("ArrowRight")
    expect(chosen).not_to_have_text("node-05050")
    rows, columns = np.subtract(divmod(int(chosen.inner_text()[5:]) - 1, 100), divmod(5049, 100))
    assert max(abs(rows), abs(columns)) <= 2  # near on the page is near in the mesh

    network.update(remove_nodes=[chosen.inner_text()])
    expect(page.locator(".node .detail")).to_contain_text("has no node")
    network.delete()


def test_signals_are_drawn_with_their_similarity(page, server, client, name):
    network = client.create(name, {"kind": "iva", "nodes": ["a", "b"], "channels": 4, "references": [MARKUP]})
    signals = Waveforms(2)
    feed(network, signals, 5000)
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".node h2")).to_have_text("a")
    traces = page.locator(".wave:not([hidden]) path")

    def drawn():
        feed(network, signals, 50)
        outlines = traces.evaluate_all("paths => paths.map(path => path.getAttribute('d'))")
        return len(outlines) == 12 and all(outlines)

    wait_for(drawn, what="the waveforms")
    d, x = signals.take(1000)
    with network.stream() as stream:
        stream.send_rounds(d, x)
    similarity = network.flush()["nodes"]["a"]["similarity"][0]
    expect(page.locator(".referenced p")).to_have_text(f"{MARKUP}similarity {similarity:.2f}")

    def shows_the_channel():
        heights = np.array(re.findall(r" (-?\d+)", traces.first.get_attribute("d")), float)
        return len(heights) == 1000 and np.corrcoef(heights, x[:, 0, 0])[0, 1] < -0.999  # y runs downwards

    wait_for(shows_the_channel, what="the first channel")
    assert not overflows(page)


def test_a_guarded_server_asks_for_a_token(page, tmp_path, monkeypatch):
    secret = "a-token-that-is-long-enough-to-be-taken"
    monkeypatch.setenv("SENSORFIT_ADMIN_TOKEN", secret)
    with Server(tmp_path) as server, Client(server.url, secret) as client:
        fleet = air_fleet(nodes=4)
        feed(client.create("air", fleet.spec()), FleetStream(fleet, seed=1), 10)
        page.goto(server.url)
        page.get_by_label("Access token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Refused")
        page.get_by_label("Access token").fill(secret)
        page.keyboard.press("Enter")
        expect(figure(page, "Samples")).to_contain_text("round 10")  # which only a socket brings
        assert secret not in page.url + server.log
