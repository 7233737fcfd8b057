"""Tests of the benchmark's method. Durations are injected through a fake clock, never measured."""

import functools
import itertools
import json
import sys
import timeit
from argparse import Namespace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tests.helpers import TINY_OVERRIDES
from tools import benchmark
from tools.bench import commands, networks, worker
from tools.bench.flax_networks import FlaxNetwork
from tools.bench.job import FLAX_CASES, FlaxCase

CASE = "tiny/infer/b4"
OUTPUT = np.array([100.0, -200.0])


class FakeClock:
    def __init__(self):
        self.now = 0.0

    def get_time(self):
        return self.now

    def make_step(self, *durations):
        """Return a step whose calls take `durations` seconds, and then repeat the last duration."""
        remaining_durations = itertools.chain(durations, itertools.repeat(durations[-1]))

        def run_step():
            self.now += next(remaining_durations)

        return run_step


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=clock.get_time))
    return clock


@pytest.fixture
def runners(monkeypatch, clock):
    """Replace runner processes with fakes, which are configured through the returned namespace.

    `durations[runner]` lists the step duration of each round, and `outputs[runner]` overrides a
    runner's output. `events` records every start, round and close.
    """
    runners = SimpleNamespace(durations={}, outputs={}, events=[])

    class FakeRunnerProcess:
        def __init__(self, runner, job, python):
            self.runner, self.output = runner, runners.outputs.get(runner, OUTPUT)
            self.step_seconds, self.versions = [], {"jax": "1.2.3"}
            self.compile_s, self.peak_mb = (7, 300) if runner == "daft-jax" else (9, 500)
            self._durations = itertools.cycle(runners.durations[runner])
            runners.events.append(f"start {runner}")

        def time_round(self):
            step_fn = clock.make_step(next(self._durations))
            self.step_seconds.append(worker.measure_step_seconds(step_fn))
            runners.events.append(f"time {self.runner}")

        def close(self):
            runners.events.append(f"close {self.runner}")

    monkeypatch.setitem(networks.CASES, CASE, TINY_OVERRIDES)
    monkeypatch.setattr(networks, "RunnerProcess", FakeRunnerProcess)
    monkeypatch.setattr(networks, "count_direct_gflop", lambda job: 0.5)
    monkeypatch.setattr(networks, "measure_peak_gflops", lambda: 100.0)
    return runners


def time_case(peers, round_count, case=CASE):
    options = Namespace(
        python=[sys.executable],
        peer_python=sys.executable,
        skip=set(benchmark.PEERS).difference(peers),
        rounds=round_count,
    )
    return list(networks.time_network(case, options))


def test_measure_step_seconds_with_outlier_returns_median(clock):
    assert worker.measure_step_seconds(clock.make_step(0.2, 0.01)) == pytest.approx(0.01)


def test_measure_step_seconds_with_slow_step_runs_it_once(clock):
    assert worker.measure_step_seconds(clock.make_step(5.0)) == 5.0
    assert clock.now == 5.0


def test_time_network_with_known_durations_gives_ratio_above_one_for_slower_peer(runners):
    runners.durations = {"daft-jax": [0.01], "torch-eager": [0.04], "plain-flax": [0.005]}
    rows = time_case(["torch-eager", "plain-flax"], round_count=3)
    ratios = {row["peer"]: row["ratio"] for row in rows}
    assert ratios == pytest.approx({"torch-eager": 4.0, "plain-flax": 0.5})


def test_time_network_with_two_peers_interleaves_rounds_with_one_peer_alive(runners):
    runners.durations = {"daft-jax": [0.1], "torch-eager": [0.1], "plain-flax": [0.1]}
    time_case(["torch-eager", "plain-flax"], round_count=2)
    assert runners.events == [
        "start daft-jax",
        "start torch-eager",
        *["time daft-jax", "time torch-eager"] * 2,
        "close torch-eager",
        "start plain-flax",
        *["time daft-jax", "time plain-flax"] * 2,
        "close plain-flax",
        "close daft-jax",
    ]


def test_time_network_with_machine_slowdown_compares_only_interleaved_rounds(runners):
    # Both peers take twice as long as daft-jax, but the machine is 5 times slower for the second.
    runners.durations = {
        "daft-jax": [0.01, 0.01, 0.05, 0.05],
        "torch-eager": [0.02],
        "plain-flax": [0.1],
    }
    rows = time_case(["torch-eager", "plain-flax"], round_count=2)
    assert [row["ours_ms"] for row in rows] == pytest.approx([10, 50])
    assert [row["ratio"] for row in rows] == pytest.approx([2, 2])


@pytest.mark.parametrize("peer_output", [[100.0, -200.04], [100.0, np.nan]], ids=["2e-4", "nan"])
def test_time_network_with_wrong_peer_output_raises_before_timing(runners, peer_output):
    runners.durations = {"daft-jax": [0.01], "torch-eager": [0.01]}
    runners.outputs = {"torch-eager": np.array(peer_output)}
    with pytest.raises(RuntimeError, match="output of torch-eager differs"):
        time_case(["torch-eager"], round_count=1)
    assert runners.events == [
        "start daft-jax",
        "start torch-eager",
        "close torch-eager",
        "close daft-jax",
    ]


def test_main_with_json_writes_rows_table_and_plot(runners, monkeypatch, tmp_path, capsys):
    runners.durations = {"daft-jax": [0.01, 0.09, 0.02], "torch-eager": [0.05, 0.04, 0.3]}
    runners.outputs = {"torch-eager": np.array([100.01, -200.0])}
    json_path = tmp_path / "rows.json"
    skipped_peers = [peer for peer in benchmark.PEERS if peer != "torch-eager"]
    arguments = ["--only", CASE, "--json", str(json_path), "--skip", *skipped_peers]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *arguments])
    benchmark.main()
    (row,) = json.loads(json_path.read_text())
    assert row.pop("device") and row.pop("cores") and row.pop("peer_versions")
    assert row == pytest.approx(
        {"case": CASE, "peer": "torch-eager", "ratio": 2.5, "jax": "1.2.3"}
        | {"ours_ms": 20, "ours_min_ms": 10, "ours_max_ms": 90}
        | {"peer_ms": 50, "peer_min_ms": 40, "peer_max_ms": 300}
        | {"ours_gflops": 25, "peer_gflops": 10, "peak_gflops": 100}
        | {"ours_compile_s": 7, "peer_compile_s": 9, "ours_peak_mb": 300, "peer_peak_mb": 500}
        | {"relative_error": 5e-5}
    )
    assert capsys.readouterr().out.splitlines()[-1] == (
        f"| {CASE} | 1.2.3 | torch-eager | 2.50 | 20.00 (10.0–90.0) | 50.00 (40.0–300.0) "
        "| 25, 10, 100 | 7, 9 | 300, 500 |"
    )
    assert json_path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_main_with_unknown_case_exits_with_case_names(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "--quick", "--only", "missing"])
    with pytest.raises(SystemExit, match=r"no case matches missing.*daft-net/infer/b1"):
        benchmark.main()


def test_compare_timings_with_drift_gives_median_of_paired_ratios():
    # One shared sequence: the rounds' ratios are 3, 2 and 8 only if the calls alternate.
    seconds = iter([1.0, 3.0, 10.0, 20.0, 2.0, 16.0])
    peak_mb = iter([100, 300, 200])
    row = commands.compare_timings(
        "case", "peer", lambda: (next(seconds), next(peak_mb)), lambda: next(seconds), 3
    )
    assert row["ratio"] == 3
    assert (row["ours_ms"], row["peer_ms"], row["ours_peak_mb"]) == (2000, 16000, 300)


def test_select_fastest_step_with_slow_first_call_ignores_warm_up(clock, monkeypatch):
    pytest.importorskip("torch")
    from tools.bench.peer_runners import select_fastest_step

    monkeypatch.setattr(timeit, "repeat", functools.partial(timeit.repeat, timer=clock.get_time))
    candidates = [clock.make_step(0.02), clock.make_step(9.0, 0.01), clock.make_step(0.03)]
    assert select_fastest_step(candidates) is candidates[1]


@pytest.mark.parametrize(
    ("workload", "peers"),
    [("infer", ["torch-channels-last", "plain-flax"]), ("train", ["torch-channels-last"])],
)
def test_time_network_with_real_runners_finds_matching_outputs(monkeypatch, workload, peers):
    pytest.importorskip("torch")
    case = f"tiny/{workload}/b4"
    monkeypatch.setitem(networks.CASES, case, TINY_OVERRIDES)
    monkeypatch.setattr(networks, "measure_peak_gflops", lambda: 1.0)  # it takes several seconds
    monkeypatch.setattr(worker, "SETTLE_SECONDS", 0)
    rows = time_case(peers, round_count=1, case=case)
    assert [row["peer"] for row in rows] == peers
    assert all(row["relative_error"] < 1e-4 for row in rows)


@pytest.mark.parametrize(
    ("architecture", "parameter_count"),
    [
        ("flax-resnet18", 11_689_512),
        ("flax-resnext50", 25_028_904),
        ("flax-mobilenet-v2", 3_504_872),
        ("flax-efficientnet-b0", 5_288_548),
    ],
)
def test_flax_network_of_published_architecture_has_its_parameter_count(
    architecture, parameter_count
):
    images = np.zeros((1, 32, 32, 3), np.float32)
    specs = jax.eval_shape(FlaxNetwork(architecture).init, jax.random.key(0), images)
    assert sum(spec.size for spec in jax.tree.leaves(specs["params"])) == parameter_count


@pytest.mark.parametrize(
    ("architecture", "train"),
    [
        ("flax-unet", False),
        ("flax-resnet18", False),
        ("flax-efficientnet-b0", False),
        ("flax-nchw-encoder-decoder", True),
    ],
)
def test_flax_case_in_pytorch_matches_flax_for_two_steps(
    architecture, train, monkeypatch, tmp_path, unoptimised
):
    pytest.importorskip("torch")
    from tools.bench import jax_runners, peer_runners

    case = FlaxCase(architecture, train, 2, (24, 16))
    monkeypatch.setitem(FLAX_CASES, "tiny", case)
    job = networks.create_job("tiny", str(tmp_path))
    flax_step = jax_runners.build_flax_step(case, is_plain=True)
    torch_step = peer_runners.build_step(job, "torch-channels-last")
    for _ in range(2):
        np.testing.assert_allclose(torch_step().ravel(), flax_step().ravel(), rtol=1e-3, atol=1e-5)
