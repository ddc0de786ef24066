"""Weights that are not plain float tensors in memory. What cannot be read never counts as trained."""

import json
import sys
from pathlib import Path

import pytest
import torch
from jobs import python
from programs import execute
from torch import nn

import gradviz
from gradviz.record import UNKNOWN
from gradviz.recording import measuring

STEPS = "optimizer = torch.optim.SGD(model.parameters(), lr={rate})\nfor _ in range(3):\n    train({loss})"
KINDS = {
    "complex": ("model = nn.Linear(3, 1, dtype=torch.cfloat)\n", "model(x.cfloat()).abs().mean()"),
    "subclass": (
        "class Tagged(nn.Parameter): pass\nmodel[0].weight = Tagged(torch.randn(4, 3))\n",
        "mse(model(x), y)",
    ),
    "one row of many": ("model = nn.Embedding(50_000, 2)\n", "model(torch.tensor([7])).square().sum()"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rate", "fate"), [(0.1, "trains"), (0.0, "not-moving")])
def test_it_is_measured(kind, rate, fate):
    start, loss = KINDS[kind]
    assert {weight.fate for weight in execute(start + STEPS.format(rate=rate, loss=loss)).run.weights} == {
        fate
    }


def test_what_cannot_be_read_fails_the_assertion(monkeypatch):
    monkeypatch.setattr(measuring, "_is_in_memory", lambda tensor: False)
    outcome = execute(STEPS.format(rate=0.1, loss="mse(model(x), y)"))
    assert outcome.run.findings == [] and "0 of 4 trainable weights trained (4 unmeasured)" in str(
        outcome.run
    )
    with pytest.raises(AssertionError, match="unmeasured: 0.weight"):
        outcome.run.assert_trains(outcome.variables["model"])


@pytest.mark.parametrize("size", [0, 8])
@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.T, lambda t: t[3:, :1]])
def test_a_storage_that_has_shrunk_is_not_read(size, view):
    tensor = view(torch.ones(4, 4))
    assert measuring.norms_of({0: tensor})[0] > 0
    tensor.untyped_storage().resize_(size)
    assert measuring.numbers_of(tensor) is None and measuring.norms_of({0: tensor}) == {0: UNKNOWN}


@pytest.mark.parametrize("is_on_cpu", [True, False], ids=["on the CPU", "as on a GPU"])
@pytest.mark.parametrize("number", [1e30, 1e-30, 0.0, float("inf")])
def test_a_norm_overflows_or_vanishes_only_if_the_numbers_do(monkeypatch, is_on_cpu, number):
    monkeypatch.setattr(measuring, "is_on_cpu", lambda device: is_on_cpu)
    assert float(measuring.norms_of({0: torch.tensor([-number])[[0, 0]]})[0]) == pytest.approx(
        number, rel=0.5, abs=0
    )


@pytest.mark.parametrize("number", [1e30, 3e-23, 1e-30])
def test_on_the_cpu_such_a_norm_is_exact(number):
    norm = measuring.norms_of({0: torch.full((100,), number)})[0]
    assert norm == pytest.approx(10 * number, abs=0, rel=1e-5)


def test_the_update_is_given_against_the_size_of_its_weight():
    model = nn.Linear(300, 300, bias=False)  # large enough to be sampled
    before, optimizer = model.weight.detach().clone(), torch.optim.SGD(model.parameters(), lr=0.5)
    with gradviz.trace() as run:
        model(torch.randn(8, 300)).square().mean().backward()
        optimizer.step()
    expected = (model.weight - before).norm() / model.weight.norm()
    assert run.weights["weight"].update == pytest.approx(expected.item(), rel=0.2)


SCALED = """
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused={fused})
scaler, taken = torch.amp.GradScaler("cpu", init_scale=2.0**{power}), 0
for _ in range(20):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.float16):
        loss = mse(model(x).float(), y)
    scaler.scale(loss).backward()
    before = model[2].bias.item()
    scaler.step(optimizer)
    scaler.update()
    taken += model[2].bias.item() != before
"""


@pytest.mark.parametrize("fused", [False, True])
def test_a_step_that_the_scaler_skips_is_not_counted(fused):
    outcome = execute(SCALED.format(fused=fused, power=24))
    taken = outcome.variables["taken"]
    assert 0 < taken < 20 and f"watched {taken} steps. All 4" in str(outcome.run)


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_that_always_overflows_is_not_finite(fused):
    weight = execute(SCALED.format(fused=fused, power=100)).run.weights["2.weight"]
    assert weight.fate == "not-finite" and "skipped every step" in weight.why


SHARDED = """
import json, pathlib, sys, torch, gradviz
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

def trained(ranks, rate, shard_layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    mesh = init_device_mesh("cpu", (ranks,))
    for part in (model[0], model[2], model) if shard_layers else (model,):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for _ in range(4):
        optimizer.zero_grad()
        for _ in range(2):
            model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
    return [weight.to_local().tolist() for weight in model.parameters()]

def work(rank, ranks):
    store = pathlib.Path("store").absolute().as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    seen = []
    for settings in [(0.01, True), (0.01, False), (0.0, True)]:
        with gradviz.trace() as run:
            numbers = trained(ranks, *settings)
        assert numbers == trained(ranks, *settings)
        seen.append([[f.code for f in run.findings], {w.name: w.fate for w in run.weights}])
    pathlib.Path(f"seen{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()

if __name__ == "__main__":
    ranks = int(sys.argv[1])
    torch.multiprocessing.spawn(work, (ranks,), ranks) if ranks > 1 else work(0, 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_sharded_weights_are_measured_and_not_disturbed(tmp_path, ranks):
    Path(tmp_path, "job.py").write_text(SHARDED)
    job = python("job.py", str(ranks), folder=tmp_path, variables={"GLOO_SOCKET_IFNAME": "lo"})
    assert job.returncode == 0, job.stderr
    names = ["0.weight", "0.bias", "2.weight", "2.bias"]
    healthy, stuck = (
        [[], dict.fromkeys(names, "trains")],
        [["weight-not-moving"], dict.fromkeys(names, "not-moving")],
    )
    for rank in range(ranks):
        assert json.loads(Path(tmp_path, f"seen{rank}.json").read_text()) == [healthy, healthy, stuck]
