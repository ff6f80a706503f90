"""Short forms of the studies in `benchmarks.diffusion_accuracy`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.diffusion_accuracy import correlated, coverage, decibels, model_of, two_groups, wrong_basis
from sensorfit.simulators.paper import CASE_2_SPREAD, paper_fleet
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels import Diffusion
from tests.fleets import FLEETS, NodeRls, block_score, load_fleet
from tests.kernels.diffusion.naive import AIR_SLOPES, air, ring

SEEDS = range(2)
everywhere = pytest.mark.parametrize(
    "options", [{"step_size": step, **links} for step in (0.01, "auto") for links in ({}, {"links": None})], ids=str
)


def loss_against(rule, make, options):
    return decibels(make, SEEDS, **options) - decibels(make, SEEDS, combination=rule, **options)


@everywhere
def test_adaptive_keeps_the_gain_of_uniform(options):
    assert loss_against("uniform", paper_fleet, options) < 0.5


@everywhere
def test_adaptive_finds_two_groups(options):
    assert loss_against("none", two_groups, options) < -3


@everywhere
@pytest.mark.parametrize("spread", [0.02, 0.05, 1])
def test_adaptive_is_no_worse_than_solo(options, spread):
    assert loss_against("none", partial(paper_fleet, spread), options) < 0.5


@pytest.mark.parametrize("links", [{}, {"links": None}], ids=str)
def test_young_filters_are_no_worse_than_solo_either(links):
    assert loss_against("none", partial(paper_fleet, 0.04), {"rounds": 800, **links}) < 0.5


@pytest.mark.parametrize("links", [None, ring(8)], ids=["everyone", "ring"])
@pytest.mark.parametrize("different", [False, True])
def test_a_node_with_few_labels_follows_the_others_unless_it_disagreed(links, different):
    d, x = air(2500)
    d[500:] += 0.2 * x[500:, :, 0]
    d[:, 2] += different * x[:, 2, 0]
    d[np.r_[0:100, 140:2500], 2] = np.nan
    model = Diffusion(8, 3, "all", links=links)
    model.update(d, x)
    assert model.weights[2, 0] > 1 if different else model.weights[2, 0] == pytest.approx(AIR_SLOPES[0] + 0.2, abs=0.03)


def test_links_and_groups_show_who_cooperates():
    fleet = two_groups()
    linked, unlinked = model_of(fleet), model_of(fleet, links=None)
    for model in (linked, unlinked):
        model.update(*FleetStream(fleet).take(3000)[:2])
        assert model.estimates(np.arange(0)).network["cooperation_gain_db"] > 0
    target, source, weight = linked.estimates(np.arange(12)).links
    across = (target < 6) != (source < 6)
    assert not weight[across].any()
    assert np.mean(weight[~across] > 0) > 0.8
    np.testing.assert_allclose(np.bincount(target, weight), 1)
    group = unlinked.estimates(np.arange(12)).nodes["group"]
    assert (set(group[:6]) - {None}).isdisjoint(group[6:])


def test_relative_variance_listens_less_to_noisy_nodes():
    def uneven(seed):
        return replace(paper_fleet(seed=seed), noise_variance=np.tile([0.02, 0.5], 6))

    options = {"step_size": 0.01, "seeds": SEEDS}
    assert (
        decibels(uneven, combination="relative-variance", **options)
        < decibels(uneven, combination="uniform", **options) - 0.5
    )


@pytest.mark.parametrize("make", [paper_fleet, partial(paper_fleet, CASE_2_SPREAD), correlated, wrong_basis])
def test_the_intervals_are_right(make):
    assert 0.92 < coverage(make(), 1000) < 0.98


def test_the_estimated_msd_rises_after_a_jump():
    stream, model = FleetStream(paper_fleet()), model_of(paper_fleet())
    model.update(*stream.take(3000)[:2])
    before = model.measures(None)["msd"]
    stream.jump(0.5)
    model.update(*stream.take(50)[:2])
    assert model.measures(None)["msd"] > 30 * before


@pytest.mark.parametrize("name", FLEETS)
def test_defaults_match_an_rls_per_node_on_public_fleets(public_data, name):
    fleet = load_fleet(public_data, name)
    assert block_score(partial(Diffusion, shared="all"), fleet) < block_score(NodeRls, fleet)
