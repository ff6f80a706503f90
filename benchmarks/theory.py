"""The theory against simulation, the time of Figure 1, and what a large question costs a server."""

import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measure import best_seconds, table
from sensorfit import Client
from sensorfit.experiments.experiment import Prediction, run
from sensorfit.experiments.scenario import Scenario, load_scenario
from sensorfit.protocol.errors import TooLarge
from sensorfit.simulators.stream import FleetStream
from sensorfit_kernels.theory import decibels
from tests.servers import SENSORFIT, Server


def agreement() -> Iterator[list[object]]:
    for step_size, runs, rounds in [(0.01, 500, 2000), (0.02, 500, 1200), (0.05, 1000, 600), (0.2, 4000, 150)]:
        scenario = load_scenario("figure1", step_sizes=[step_size], runs=runs, rounds=rounds)
        results = run(scenario)
        small_step = run(scenario.model_copy(update={"form": "small-step", "runs": 1, "rounds": 1}))
        for together, alone, rough in zip(results[::2], results[1::2], small_step[::2], strict=True):
            assert isinstance(together.theory, Prediction) and isinstance(rough.theory, Prediction)
            level, solo = (decibels(result.simulated[rounds // 2 :].mean()) for result in (together, alone))
            gaps = [decibels(theory.steady_state) - level for theory in (together.theory, rough.theory)]
            worst = np.abs(decibels(together.theory.curve) - decibels(together.simulated)).max()
            yield [together.case, step_size, runs, *(f"{value:.2f}" for value in (level, *gaps, worst, solo - level))]


def figure_times(folder: Path) -> Iterator[list[object]]:
    scenario = load_scenario("figure1")
    command = [*SENSORFIT, "experiment", "figure1", "--out", str(folder)]
    for name, work in [
        ("simulation and theory", lambda: run(scenario)),
        ("the whole command, with its plot and CSV", lambda: subprocess.run(command, check=True, capture_output=True)),
    ]:
        yield [name, best_seconds(work, 2, time.perf_counter), best_seconds(work, 1, lambda: sum(os.times()[:4]))]


def question_costs(server: Server) -> Iterator[list[object]]:
    given = {"input_variance": 1.0, "noise_variance": 0.2}
    process = psutil.Process(server.process.pid)
    with Client(server.url) as client:
        busy = client.create("busy", {"kind": "diffusion", "nodes": ["a"], "features": 1, "shared": "all"})

        def acks_while(work: threading.Thread) -> list[object]:
            """How long the work takes, the memory that it adds, and the acks of another network meanwhile."""
            waits, before, cpu = [], process.memory_info().rss, sum(process.cpu_times()[:2])
            peak = before
            with busy.stream() as stream:
                start = time.perf_counter()
                work.start()
                while not waits or work.is_alive():
                    sent = time.perf_counter()
                    stream.send("a", d=1.0, x=[1.0])
                    stream.wait()
                    waits.append(1e3 * (time.perf_counter() - sent))
                    peak = max(peak, process.memory_info().rss)
                    work.join(0.02)
            seconds, cpu = time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu
            return [seconds, cpu, round((peak - before) / 1e6), statistics.median(waits), max(waits)]

        yield ["none", *acks_while(threading.Thread(target=time.sleep, args=(1,)))]
        for nodes, question, label in [
            (100, given, "given statistics"),
            (100, {}, "live statistics"),
            (100, {}, "live statistics, and an intercept"),
            (360, given, "given statistics, near the limit"),
            (1000, given, "refused"),
        ]:
            scenario = Scenario(network={"nodes": nodes, "basis": np.eye(8)[:, :6].tolist()})
            fleet = scenario.fleet(scenario.cases[0])
            spec = fleet.spec(step_size=0.01, combination="uniform", intercept="intercept" in label)
            network = client.create("fleet", spec)
            with network.stream() as stream:
                stream.send_rounds(*FleetStream(fleet).take(300)[:2])
            answers = []

            def ask(network=network, question=question, answers=answers) -> None:
                with suppress(TooLarge):
                    answers.append(network.theory(**question)["steady_state_db"])

            costs = acks_while(threading.Thread(target=ask))
            assert (answers == []) if label == "refused" else answers[0] < 0
            network.delete()
            yield [f"{nodes} × 8, {label}", *costs]


def main() -> None:
    header = [
        "case",
        "μ",
        "runs",
        "simulated",
        "exact − it",
        "small-step − it",
        "worst gap on the curve",
        "gain on solo",
    ]
    table("Steady-state MSD, in dB", header, agreement())
    with tempfile.TemporaryDirectory() as folder:
        table("Figure 1, warm", ["work", "seconds", "CPU seconds"], figure_times(Path(folder)))
        with Server(folder) as server:
            header = ["question", "seconds", "CPU seconds", "added MB", "median ack (ms)", "slowest ack (ms)"]
            title = "Steady state, largest step and curve, from a server that is taking samples"
            table(title, header, question_costs(server.wait_until_ready()))


if __name__ == "__main__":
    main()
