import pytest

from sensorfit.experiments.scenario import BUILT_IN, Scenario, load_scenario
from sensorfit.protocol.errors import BadSpec


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_scenario_is_on_the_papers_network(name):
    scenario = load_scenario(name)
    assert {scenario.fleet(case).weights.shape for case in scenario.cases} == {(12, 4)}


def test_a_file_gives_the_graph_the_weights_and_the_variances(tmp_path):
    path = tmp_path / "pair.json"
    path.write_text(
        '{"network": {"nodes": 2, "links": [[0, 1]], "basis": [[1], [0]], "weights": [[1, 2], [1, 3]],'
        ' "input_variance": [2, 3], "noise_variance": 0.5}}'
    )
    scenario = load_scenario(str(path))
    fleet = scenario.fleet(scenario.cases[0])
    assert (fleet.links.tolist(), fleet.weights.tolist()) == ([[0, 1]], [[1, 2], [1, 3]])
    assert fleet.input_covariance.tolist() == [[[2, 0], [0, 2]], [[3, 0], [0, 3]]]
    assert fleet.noise_variance.tolist() == [0.5, 0.5]


def test_the_nodes_follow_from_the_links_and_the_links_from_a_matrix():
    assert Scenario(network={"links": [[0, 1], [4, 1]]}).network.nodes == 5
    scenario = Scenario(network={"nodes": 3}, combinations=[{"matrix": [[0.5, 0, 0], [0, 1, 0], [0.5, 0, 1]]}])
    assert scenario.fleet(scenario.cases[0]).links.tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("runs = ", "Invalid value"),
        ("step = 0.1", "step: unknown field"),
        ("step_sizes = [-1]", 'step_sizes.0: give a positive number or "auto"$'),
        ("combinations = ['even']", "give uniform, metropolis"),
        ("network.basis = [[1, 1], [1, 1]]", "rank 1"),
        ("network.weights = [[1e100, 0, 0, 0]]", "at most 1e.15"),
        ("rounds = 1000000\nstep_sizes = [1, 2, 3, 4, 5, 6]", "fewer rounds"),
        ("network = {nodes = 12, links = [[0, 12]]}", "numbered from 0 to 11"),
        ("network.basis = [[1, 0], [1]]", "all of one length"),
        ("network = {nodes = 12, noise_variance = [1, 2]}", "give one number, or 12"),
        ("network = {nodes = 12, weights = [[1, 2, 3, 4]]}", "weights needs 12 rows"),
        ("combinations = [{matrix = [[1]]}]", "12 rows of 12 numbers"),
        ("cases = [{name = 'a', loss = 2}]", "loss is 2"),
        ("cases = [{name = 'a'}, {name = 'a'}]", "same name"),
        ("cases = [{name = '=1+1'}]", "cases.0.name"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "faulty.toml").write_text(text)
    with pytest.raises(BadSpec, match=cause):
        load_scenario(str(tmp_path / "faulty.toml"))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(BadSpec, match="figure1, mismatch, rough"):
        load_scenario("figure2")
