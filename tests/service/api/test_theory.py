import numpy as np
import pytest

from sensorfit.protocol.errors import BadRequest, TooLarge
from sensorfit.simulators.air import air_fleet
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import Conditions, FleetStream
from sensorfit_kernels.theory import Setting, decibels
from tests.kernels.theory.kronecker import Kronecker

FLEET = paper_fleet(CASE_2_SPREAD, nodes=5)
SPEC = FLEET.spec(step_size=0.05, combination="uniform", max_wait=1000)
GIVEN = {"input_variance": FLEET.input_covariance[:, 0, 0].tolist(), "noise_variance": FLEET.noise_variance.tolist()}


def twin(fleet, step_size, form="exact", **statistics):
    heard = np.eye(fleet.nodes)
    heard[tuple(fleet.links.T)] = heard[tuple(fleet.links.T[::-1])] = 1
    arguments = (fleet.basis, fleet.input_covariance, fleet.noise_variance, fleet.weights)
    return Kronecker(Setting(heard / heard.sum(axis=0), *arguments, **statistics), step_size, form)


def feed(network, stream):
    with network.stream() as sending:
        sending.send_rounds(*stream.take(1500)[:2])
    return network.flush()


@pytest.mark.parametrize("form", ["exact", "small-step"])
def test_given_statistics_and_a_truth_give_the_kronecker_forms_numbers(client, name, form):
    network = client.create(name, SPEC)
    network.set_truth(FLEET.truth()["nodes"])
    answer, expected = network.theory(**GIVEN, rounds=50, form=form), twin(FLEET, 0.05, form)
    assert (answer["covered"], answer["stable"], answer["weights"]) == (True, True, "truth")
    assert answer["steady_state_db"] == pytest.approx(decibels(expected.steady_state()), abs=1e-3)
    np.testing.assert_allclose(answer["curve_db"], decibels(expected.curve(50)), atol=1e-6)
    np.testing.assert_allclose(np.ravel([answer["bias"][node] for node in FLEET.names]), expected.bias(), atol=1e-9)
    assert twin(FLEET, 0.99 * answer["max_step_size"], form).is_stable()
    assert not twin(FLEET, 1.01 * answer["max_step_size"], form).is_stable()


def test_the_live_stream_gives_nearly_the_same_without_a_truth_and_with_lost_samples(client, name):
    fleet, network = paper_fleet(nodes=5), client.create(name, SPEC)
    assert "recent samples" in network.theory()["reason"]
    before = feed(network, FleetStream(fleet, Conditions(loss=0.5)))
    answer, expected = network.theory(), twin(fleet, 0.05, presence=0.5)
    assert (answer["weights"], answer["bias"]) == ("estimates", None)
    assert answer["steady_state_db"] == pytest.approx(decibels(expected.steady_state()), abs=0.3)
    assert answer["curve_db"][39] == pytest.approx(decibels(expected.curve(40)[-1]), abs=1.5)
    assert network.estimates() == before

    network.update(step_size=0.005)
    assert network.theory()["steady_state_db"] == pytest.approx(answer["steady_state_db"] - 10, abs=1)
    network.update(remove_nodes=[fleet.names[0]])
    assert "recent samples" in network.theory()["reason"]


def test_raw_units_with_an_intercept_are_covered(client, name):
    fleet = air_fleet(nodes=3)
    network = client.create(name, fleet.spec(step_size=1e-4, combination="uniform", max_wait=1000))
    feed(network, FleetStream(fleet))
    expected = twin(fleet, 1e-4, input_mean=fleet.input_mean, intercepts=fleet.intercepts)
    assert network.theory()["steady_state_db"] == pytest.approx(decibels(expected.steady_state()), abs=0.4)


def test_other_steps_can_be_asked_about(client, name):
    network = client.create(name, SPEC)
    step_size = network.theory(**GIVEN, target_db=-33.0)["step_size_for_target"]
    assert network.theory(**GIVEN, step_size=step_size)["steady_state_db"] == pytest.approx(-33, abs=0.01)
    unstable = network.theory(**GIVEN, step_size=1.0)
    assert (unstable["stable"], unstable["steady_state_db"], unstable["curve_db"]) == (False, None, None)
    assert f"stay below {unstable['max_step_size']:.3g}" in unstable["reason"]


def test_a_network_without_a_step_can_ask_which_to_take(client, name):
    answer = client.create(name, SPEC | {"step_size": "auto"}).theory(**GIVEN, target_db=-33.0)
    assert answer["step_size"] == answer["step_size_for_target"]
    assert answer["steady_state_db"] == pytest.approx(-33, abs=0.01)


def test_without_links_everyone_hears_everyone(client, name):
    everyone = [[a, b] for a in FLEET.names for b in FLEET.names if a < b]
    linked, unlinked = (client.create(f"{name}-{bool(links)}", SPEC | {"links": links}) for links in (everyone, None))
    assert unlinked.theory(**GIVEN)["steady_state_db"] == pytest.approx(linked.theory(**GIVEN)["steady_state_db"])


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (SPEC | {"step_size": "auto"}, "'auto'"),
        (SPEC | {"combination": "adaptive"}, "follows the data"),
        (SPEC | {"combination": "relative-variance"}, "follows the data"),
        (SPEC | {"leakage": 0.1}, "leakage"),
        (FLEET.spec(), "or a matrix, and a number as step_size"),
        (FLEET.spec("pooled"), "'pooled'"),
        ({"kind": "diffusion", "features": 2, "shared": "all"}, "no nodes"),
    ],
)
def test_what_is_not_covered_gets_a_reason_and_no_number(client, name, spec, reason):
    answer = client.create(name, spec).theory(input_variance=1, noise_variance=0.1)
    assert reason in answer.pop("reason")
    assert {key: value for key, value in answer.items() if value is not None} == {"covered": False, "form": "exact"}


@pytest.mark.parametrize(
    ("question", "error", "cause"),
    [
        ({"input_variance": [1, 2]}, BadRequest, "each of the 5 nodes"),
        ({"noise_variance": {"node-1": 1}}, BadRequest, "'node-2'"),
        ({"noise_variance": -1}, BadRequest, "^noise_variance: give a number of 0 or more [^;]*$"),
        ({"round": 5}, BadRequest, "round: unknown field"),
        ({"rounds": 10**8}, TooLarge, "ask for"),
    ],
)
def test_a_faulty_question_is_refused(client, name, question, error, cause):
    with pytest.raises(error, match=cause):
        client.create(name, SPEC).theory(**GIVEN | question)


@pytest.mark.parametrize(("nodes", "question"), [(2000, {"input_variance": 1, "noise_variance": 0.1}), (300, {})])
def test_a_network_that_is_too_large_is_refused(client, name, nodes, question):
    network = client.create(name, paper_fleet(nodes=nodes).spec(step_size=0.05, combination="uniform"))
    with pytest.raises(TooLarge, match=f"{nodes:,} nodes"):
        network.theory(**question)
