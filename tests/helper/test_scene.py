"""The scene that the explorer is handed, and how it is delivered. No browser is needed."""

import json
import math
import pickle
import sys
import sysconfig
import textwrap
import types

import pytest
import torch
from programs import execute
from torch import nn

import gradviz
from gradviz.drawing import scene as scenes
from gradviz.explorer import delivery
from tools.bench.models import Recurrent, tokens, transformer


def scene_of(shown):
    return json.loads(shown._repr_mimebundle_()[delivery.SCENE])


def boxes_of(scene, index=None):
    graph = scene["graphs"][scene["first"] if index is None else index]
    return [scene["cards"][box["card"]] | box for box in graph["boxes"]]


def by_name(scene, index=None):
    return {box["name"]: box for box in boxes_of(scene, index)}


def sizes_of(scene, index=None):
    """(operand, result) -> the gradient that was passed between them."""
    graph, boxes = scene["graphs"][scene["first"] if index is None else index], boxes_of(scene, index)
    return {(boxes[a[0]]["name"], boxes[a[1]]["name"]): float(a[3]) for a in graph["arrows"] if len(a) > 3}


def measured(source):
    """Returns the run, the program's variables and its error."""
    block = textwrap.indent(source, "    ")
    program = f"import gradviz\nwith gradviz.trace(every_gradient=True) as run:\n{block}"
    outcome = execute(program, traced=False)
    return outcome.variables["run"], outcome.variables, outcome.error


def cut_transformer():
    model = transformer(40, 8)
    model[1].layers[7].register_forward_hook(lambda module, inputs, output: output.detach())
    with gradviz.trace() as run:
        model(tokens(1, 2)).sum().backward()
    return run.draw(names={"net": model}), model


def untraced(model, inputs):
    return gradviz.draw(model(inputs).sum(), {"net": model}), model


PICTURES = {
    "a cut transformer": cut_transformer,
    "an untraced transformer": lambda: untraced(transformer(4, 8), tokens(1, 2)),
    "shared weights": lambda: untraced(Recurrent(), torch.ones(100, 1, 4)),
    "a small graph": lambda: untraced(nn.Linear(2, 2), torch.ones(2)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_it_starts_as_the_still_and_opens_to_every_weight_a_little_at_a_time(name):
    picture, model = PICTURES[name]()
    scene = scene_of(picture)
    boxes = boxes_of(scene)
    assert all(box.get("in", -1) < number for number, box in enumerate(boxes))
    in_view = [b for b in boxes if "in" not in b or boxes[b["in"]].get("open")]
    drawn = [b["name"] for b in in_view if not (b.get("open") or b.get("shared"))]
    assert sorted(drawn) == sorted(picture._drawn.still.names().values())
    leaves = [box.get("fullName", box["name"]) for box in boxes if box["look"].startswith("leaf")]
    assert sorted(leaves) == sorted(f"net.{name}" for name, _ in model.named_parameters())
    folds = [box["in"] for box in boxes if "in" in box and not box.get("shared")]
    assert all(folds.count(fold) <= 40 for fold in set(folds))
    assert not {end for arrow in scene["graphs"][0]["arrows"] for end in arrow[:2]} & set(folds)


def test_it_opens_at_the_fault_and_the_finding_and_the_table_lead_to_boxes():
    outcome = execute(
        "hidden = model[0](x).detach()  # cause\nfor _ in range(3):\n    train(model[2](hidden).sum())"
    )
    scene = scene_of(outcome.run)
    (finding,), boxes = scene["findings"], boxes_of(scene)
    source = scene["sources"][finding["source"]]
    assert source["lines"][source["line"] - source["first"]].endswith("# cause")
    assert boxes[finding["box"]]["name"] == boxes[scene["graphs"][0]["start"]]["name"] == "hidden"
    numbers = {box["weight"]: box["name"] for box in boxes if "weight" in box}
    first = scene["weights"]["rows"][0]
    assert first["fault"] and numbers[first["parts"][0]["weight"]] == "0.weight"


def test_a_box_has_its_tensor_s_facts_and_the_norm_of_its_gradient():
    weight = torch.ones(4, dtype=torch.float64, requires_grad=True)
    hidden = weight.exp()
    hidden.sum().backward(retain_graph=True)
    boxes = by_name(scene_of(gradviz.draw(hidden)))
    facts = {
        "grad_fn": "ExpBackward0",
        "shape": "(4,)",
        "dtype": "float64",
        "device": "cpu",
        "saved": "hidden",
    }
    assert dict(boxes["hidden"]["facts"]) == facts
    assert float(boxes["weight"]["norm"]) == pytest.approx(2 * math.e, rel=0.01)


@pytest.mark.parametrize(
    "number, dtype",
    [(1e-30, torch.float32), (3e-23, torch.float32), (1e30, torch.float32), (1e200, torch.float64)],
)
def test_the_norm_is_right_although_the_squares_vanish_or_overflow(number, dtype):
    weight = torch.ones(100, dtype=dtype, requires_grad=True)
    weight.grad = torch.full_like(weight, number)
    box = by_name(scene_of(gradviz.draw(weight.sum())))["weight"]
    assert box["norm"] == f"{10 * number:.3g}"


GAN = """
critic = nn.Linear(1, 1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.01)
for _ in range(2):
    model_loss = critic(model(x)).mean()
    train(model_loss)
    for _ in range(12):
        critic_loss = critic(y).mean() - critic(model(x).detach()).mean()
        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()
"""


def test_each_loss_has_a_graph_however_long_ago_it_ran():
    scene = scene_of(execute(GAN).run.draw())
    assert [graph["title"].split()[2].rstrip(",") for graph in scene["graphs"]] == [
        "model_loss",
        "critic_loss",
    ]
    assert scene["first"] == 1 and "model.0.weight" in by_name(scene, 0)


BRANCHES = """
w, v = (torch.randn(3, requires_grad=True) for _ in range(2))
square = w * w
left, right = square.chunk(2)
wave = v.sin()
mixed = left.sum() * wave
other = right * wave
loss = (mixed + other).sum()
results = dict(w=w, v=v, square=square, left=left, right=right, wave=wave, mixed=mixed, other=other)
arrived = {}
for name, result in results.items():
    result.register_hook(lambda gradient, name=name: arrived.update({name: gradient.clone()}))
loss.backward()
"""


def test_the_steps_have_autograd_s_own_order_and_gradients():
    run, variables, _ = measured(BRANCHES)
    scene, arrived = scene_of(run.draw(depth=1)), variables["arrived"]
    boxes = by_name(scene)
    in_order = [name for name in arrived if name not in ("left", "right")]  # those two are one node
    assert sorted(in_order, key=lambda name: boxes[name]["step"]) == in_order
    for name, gradient in arrived.items():
        size = gradient.item() if gradient.numel() == 1 else gradient.norm().item()
        assert float(boxes[name]["gradient"].split()[-1]) == pytest.approx(size, rel=0.01)
    sizes = sizes_of(scene)
    assert sizes["w", "square"] == pytest.approx(arrived["w"].norm().item(), rel=0.01)  # both halves of w * w
    assert sizes["wave", "other"] == pytest.approx(variables["right"].abs().item() * 3**0.5, rel=0.01)


def test_a_nan_is_seen_where_it_is_born():
    run, _, _ = measured(
        "w = torch.zeros(2, requires_grad=True)\n"
        "d = w.square()\nr = d.sqrt()\nloss = r.sum()\nloss.backward()"
    )
    sizes = sizes_of(scene_of(run.draw()))
    assert math.isfinite(sizes["r", "loss"]) and math.isinf(sizes["d", "r"]) and math.isnan(sizes["w", "d"])


@pytest.mark.parametrize("retains", [False, True])
def test_a_second_backward_stops_where_the_first_freed_a_tensor(retains):
    run, _, error = measured(
        "w = torch.ones(2, requires_grad=True)\nh = w * y[0]\nloss = h.sum()\n"
        f"loss.backward(retain_graph={retains})\nloss.backward()"
    )
    scene = scene_of(run.draw())
    first, second = by_name(scene, 0), by_name(scene, 1)
    assert (error is None) == retains == ("step" in second["w"]) != first["h"].get("frees", False)
    assert second["h"]["after"].startswith("frees" if retains else "raises: its saved tensors are gone")


def test_an_unmeasured_pass_shows_no_size_and_a_failed_one_no_steps():
    scene = scene_of(execute("train(mse(model(x), y))").run.draw())
    assert sizes_of(scene) == {} and "every_gradient" in scene["graphs"][0]["walk"]["start"]
    scene = scene_of(execute("loss = mse(model(x), y)\nloss.backward()\nloss.backward()").run.draw())
    assert "walk" not in scene["graphs"][scene["first"]]


@pytest.mark.parametrize(
    "loss",
    [
        "mse(checkpoint(model, x, use_reentrant=False), y)",
        "mse(checkpoint(model[2], model[0](x), use_reentrant=True), y)",
        "torch.autograd.grad(model(x).sum(), model[0].weight, create_graph=True)[0].square().sum()",
        "torch.fft.fft(model(x).half().float()).abs().sum() + nn.Embedding(3, 2, sparse=True).weight.sum()",
    ],
)
def test_measuring_every_gradient_changes_no_bit(loss):
    source = f"for _ in range(3):\n    train({loss})"
    run, variables, error = measured(source)
    plain = execute(source, traced=False).variables["model"]
    assert error is None and scene_of(run.draw())["graphs"]
    assert all(map(torch.equal, variables["model"].parameters(), plain.parameters()))


def test_the_hooks_come_off_after_the_pass():
    run, variables, _ = measured(
        "w = torch.ones(2, requires_grad=True)\nloss = (w * 3).sum()\nloss.backward(retain_graph=True)"
    )
    before = scene_of(run.draw())["graphs"][0]["arrows"]
    variables["loss"].backward(torch.tensor(5.0), retain_graph=True)
    assert scene_of(run.draw())["graphs"][0]["arrows"] == before


def test_past_its_size_it_refuses_and_the_still_remains(monkeypatch):
    monkeypatch.setattr(scenes, "MOST_TENSORS", 3)
    picture = gradviz.draw(nn.Linear(2, 2)(torch.ones(2)).sum())
    assert set(scene_of(picture)) == {"format", "refusal"} and "opens up to 3" in scene_of(picture)["refusal"]
    assert picture._repr_mimebundle_()["image/svg+xml"] == picture.svg


def test_an_output_has_the_still_and_the_scene_and_no_script():
    picture = gradviz.draw({"</script><!--": torch.ones(2, requires_grad=True).exp()})
    bundle = picture._repr_mimebundle_()
    assert set(bundle) == {"image/svg+xml", "text/plain", delivery.SCENE}
    assert "<" not in bundle[delivery.SCENE] and len(bundle[delivery.SCENE]) < 2_000
    assert "</script><!--" in by_name(scene_of(picture))


def test_colab_gets_the_script_as_one_file_or_else_the_still(monkeypatch, tmp_path):
    picture = gradviz.draw(torch.ones(2, requires_grad=True).exp())
    monkeypatch.setitem(sys.modules, "google.colab", types.ModuleType("google.colab"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    html = picture._repr_mimebundle_()["text/html"]
    (file,) = tmp_path.rglob("*.js")
    assert f'<script src="/{file.relative_to(tmp_path / "share" / "jupyter").as_posix()}">' in html
    assert file.read_bytes() == delivery.script().encode() and len(html) < 10_000
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(file))  # no folder can be made there
    assert set(picture._repr_mimebundle_()) == {"image/svg+xml", "text/plain"}


def test_the_script_holds_every_module_and_can_lie_in_a_page():
    modules = {path.stem for path in delivery.FOLDER.glob("*.js")} - {"jupyterlab", "page"}
    assert modules | {"vendor/libraries"} == set(delivery._MODULES)
    assert "</script" not in delivery.script() and "<!--" not in delivery.script()


def test_a_picture_can_be_sent_to_another_process():
    picture = execute("train(mse(model(x), y))").run.draw()
    assert pickle.loads(pickle.dumps(picture))._repr_mimebundle_() == picture._repr_mimebundle_()
