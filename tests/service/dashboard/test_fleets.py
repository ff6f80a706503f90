"""The views of a fleet and of a sensor, in a real browser against a real server."""

import re
from itertools import pairwise

import numpy as np
import pytest
from playwright.sync_api import expect

from sensorfit.simulators import field
from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.paper import paper_fleet
from sensorfit.simulators.stream import FleetStream
from tests.servers import wait_for
from tests.service.dashboard.pages import (
    MARKUP,
    PHONE,
    confirm,
    feed,
    figure,
    in_decibels,
    overflows,
    picture,
    send_line,
    weights,
)

SOON_MS = 10_000
"""Well under the time after which the page would have asked again anyway."""


def top(page, selector):
    return page.locator(selector).bounding_box()["y"]


def test_the_curves_lead_beside_the_theory_and_follow_a_change(page, server, client, name):
    fleet = paper_fleet()
    network = client.create(name, fleet.spec(step_size=0.02, combination="uniform"))
    network.set_truth(fleet.truth()["nodes"])
    stream = FleetStream(fleet, seed=1)
    feed(network, stream, 300)
    theory = in_decibels(network.theory()["steady_state_db"])
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".msd .legend")).to_contain_text(f"Theory{theory}")
    expect(page.locator(".node dl")).to_contain_text("Labelled300")
    assert top(page, ".card.msd") < top(page, ".card.node")
    before = {card: picture(page, card) for card in ("msd", "error", "calibration")}

    latest = feed(network, stream, 100)
    expect(figure(page, "MSD")).to_contain_text(f"{in_decibels(latest['msd']['db'])}against the truth")
    expect(page.locator(".msd .legend")).to_contain_text(f"True{in_decibels(latest['msd']['db'])}")
    expect(page.locator(".error .legend")).to_contain_text("round 400")
    wait_for(lambda: all(picture(page, card) != old for card, old in before.items()), what="the curves to move")
    wait_for(lambda: weights(page) == pytest.approx(latest["nodes"]["node-01"]["w"], rel=1e-4), what="the weights")
    assert page.locator(".links").get_attribute("d").count("M") == len(fleet.links)

    network.update(links=[["node-01", "node-02"]], shared="all")
    changed = in_decibels(network.theory()["steady_state_db"])
    assert changed != theory
    expect(page.locator(".msd .legend")).to_contain_text(f"Theory{changed}", timeout=SOON_MS)
    expect(page.locator(".facts")).to_contain_text("1 link · all shared")


def test_a_sensor_goes_silent_sticks_and_is_mended(page, server, client, name):
    network, town, hours = client.create(name, field.SPEC), field.Town(), iter(range(10**6))

    def send(count, labelled=False, stuck=None, silent=None):
        d, x = map(np.array, zip(*(town.next_hour() for _ in range(count)), strict=True))
        if stuck:
            x[:, field.NODES.index(stuck), 0] = 31.5
        heard = [k for k, node in enumerate(field.NODES) if node != silent]
        ticks = [1_750_000_000_000 + field.HOUR_MS * next(hours) for _ in d]
        with network.stream() as stream:
            labels = np.tile(d[:, None], len(heard)) if labelled else None
            stream.send_rounds(labels, x[:, heard], ticks=ticks, nodes=[field.NODES[k] for k in heard])
        return network.flush()

    send(field.STATION_HOURS, labelled=True)
    error = send(50)["holdout_rmse"]
    page.goto(f"{server.url}/#/{name}")
    listed = page.locator(f"nav a[title={name}]")
    expect(figure(page, "Held-out error")).to_contain_text(f"{error:#.3g} µg/m³")
    expect(page.locator(".scatter header")).to_contain_text("300 pairs")
    expect(page.locator(".values .legend")).to_contain_text(re.compile(r"Reference.*Calibrated[\d.]+ ± .*2025"))
    expect(page.locator(".attention")).to_be_hidden()
    assert top(page, ".card.node") < top(page, ".card.msd")
    figure(page, "Held-out error").get_by_role("button").click()
    expect(page.locator(":popover-open")).to_contain_text("root mean square")

    nodes = send(100, stuck="depot", silent="park")["nodes"]
    cases = page.locator(".cases button")
    expect(cases.locator("bdi")).to_have_text(["depot", "park"])
    expect(cases.locator(".reason")).to_have_text([nodes["depot"]["detail"], nodes["park"]["detail"]])
    expect(cases.last).to_contain_text(re.compile("silent.*last heard"))
    expect(cases.first).to_be_in_viewport()
    expect(listed).to_contain_text("1 silent")
    expect(listed).to_contain_text("1 faulty")
    cases.first.click()
    expect(page.locator(".node h2")).to_have_text("depot")
    expect(page.locator(".values .legend .shade")).to_contain_text([re.compile("suspect|imputed")])

    send(100)
    expect(page.locator(".attention")).to_be_hidden()
    expect(listed.locator(".trouble")).to_be_empty()
    expect(page.locator(".node .state")).to_have_text("ok")
    for label, column in [("calibration", "intercept"), ("history", "time"), ("values", "quality")]:
        with page.expect_download() as download:
            page.get_by_label(f"Download {label}").click()
        header, *rows = download.value.path().read_text("utf-8-sig").splitlines()
        assert column in header.split(",")
        assert rows
        assert "park" not in "".join(rows)


def test_nothing_stays_of_a_network_that_is_made_again_or_of_a_removed_node(page, server, client, name):
    network = client.create(name, {"kind": "pooled", "features": ["old"]})
    send_line(network, [2.0], 200)
    page.goto(f"{server.url}/#/{name}/a")
    wait_for(lambda: weights(page) == pytest.approx([2], rel=0.01), what="the weights")
    page.evaluate("document.querySelector('.network').id = 'old'")

    network.delete()
    network = client.create(name, {"kind": "pooled", "features": ["new"]})
    send_line(network, [-5.0], 250, nodes=["a", "b"])
    expect(page.locator(".calibration tbody")).to_contain_text(re.compile("new−[45]"))
    assert not page.locator("#old").count()
    expect(page.locator(".scatter header")).to_contain_text("250 pairs")

    network.update(features=["added", "new"])
    expect(page.locator(".calibration tbody th")).to_have_text(["added", "new"])
    wait_for(lambda: weights(page) == pytest.approx([0, -5], abs=0.1), what="each weight under its own name")

    network.update(remove_nodes=["a"])
    expect(page.locator(".node .detail")).to_contain_text("has no node called “a”")
    expect(page.locator(":is(.values, .scatter, .calibration) .plot.blank")).to_have_count(3)
    assert np.isnan(weights(page)).all()


def test_a_file_that_is_sent_to_an_open_page_is_drawn_at_once(page, server, client, name):
    network = client.create(name, {"kind": "pooled", "features": 1, "nodes": ["a"]})
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".node dl")).to_contain_text("Last heardnever")
    with network.stream() as stream:
        stream.send_rounds(None, np.arange(7.0).reshape(7, 1, 1))
    expect(figure(page, "Samples")).to_contain_text("77 readings")

    with page.expect_response(lambda reply: reply.url.endswith("/history") and reply.json()["round"], timeout=SOON_MS):
        send_line(network, [2.0], 500)
    expect(page.locator(".error .legend")).to_contain_text("round 500")
    page.locator(".error .plot").hover()
    expect(page.locator(".error .legend")).to_contain_text(re.compile(r"round 2\d\d"))  # so it is a whole curve


def test_ages_go_by_the_servers_clock_and_outlast_a_reload(page, server, client, name):
    send_line(client.create(name, {"kind": "pooled", "features": 1}), [2.0], 3)

    def twenty_minutes_on(route):
        listing = route.fetch().json()
        route.fulfill(json=listing | {"now": listing["now"] + 20 * 60_000})

    page.route("**/v1/networks", twenty_minutes_on)
    page.goto(f"{server.url}/#/{name}")
    expect(figure(page, "Ingest")).to_contain_text("last heard 20 min ago")
    expect(page.locator(".node dl")).to_contain_text("Last heard20 min ago")
    page.unroute_all(behavior="ignoreErrors")


def test_an_admin_freezes_and_resets_after_a_question(page, server, client, name):
    network = client.create(name, {"kind": "pooled", "features": 1})
    send_line(network, [2.0], 100, nodes=["a", "b"])
    page.goto(f"{server.url}/#/{name}/b")
    expect(page.locator(".node dl")).to_contain_text("Labelled100")
    page.get_by_role("button", name="Reset").click()
    page.get_by_role("button", name="Cancel").click()
    confirm(page, page.get_by_role("button", name="Freeze"))
    expect(page.locator(".heading")).to_contain_text("Unfreeze")
    assert client.network(name).spec.frozen
    assert network.estimates()["nodes"]["b"]["samples"] == 100

    confirm(page, page.get_by_role("button", name="Reset"))
    expect(page.locator(".node dl")).to_contain_text("Labelled0")
    assert network.estimates()["nodes"]["a"]["samples"] == 100


def test_names_are_text_everywhere(page, server, client, name):
    nodes = [MARKUP, "__proto__", "constructor", "a,b/c #?&%+", "w" * 256]
    spec = {"kind": "diffusion", "nodes": nodes, "links": list(pairwise(nodes)), "features": [MARKUP], "shared": "all"}
    spec["unit"] = MARKUP
    network = client.create(name, spec)
    with network.stream() as stream:
        stream.send_rounds(np.ones((20, 5)), np.random.default_rng(0).normal(size=(20, 5, 1)))
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/#/{name}")
    expect(page.locator(".rows bdi")).to_have_text(nodes)
    expect(page.locator(".calibration tbody th")).to_have_text(MARKUP)
    expect(page.locator(".ring")).not_to_have_attribute("cx", "0")
    page.locator(".ring").hover(force=True)
    expect(page.locator(".tip b")).to_have_text(MARKUP)
    for row, node in enumerate(nodes):
        page.locator(".rows button").nth(row).click()
        expect(page.locator(".node h2")).to_have_text(node)
        expect(page.locator(".node dl")).to_contain_text("Labelled20")
        assert not overflows(page)
    assert page.locator("main img").count() == 0

    page.locator(".rows button").nth(3).click()
    page.reload()
    expect(page.locator(".node h2")).to_have_text(nodes[3])
    page.goto(f"{server.url}/#/{name}/a,b/c %23?&%+")  # as it would be typed
    expect(page.locator(".node h2")).to_have_text(nodes[3])
    expect(page.locator(".node dl")).to_contain_text("Labelled20")
    page.goto(f"{server.url}/#/{name}/constructor,__proto__")
    expect(page.locator(".node .detail")).to_have_text("This network has no node called “constructor,__proto__”.")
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
    page.get_by_label("Find a node").fill("05050 ")
    page.keyboard.press("Enter")
    expect(chosen).to_have_text("node-05050")
    page.get_by_role("application").press("ArrowRight")
    expect(chosen).not_to_have_text("node-05050")
    rows, columns = np.subtract(divmod(int(chosen.inner_text()[5:]) - 1, 100), divmod(5049, 100))
    assert max(abs(rows), abs(columns)) <= 2  # near on the page is near in the mesh
    network.delete()
