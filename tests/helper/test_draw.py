import contextlib
import io
import linecache
import re
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from programs import compiled, execute
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradviz
from gradviz.drawing import layout
from gradviz.drawing.dot import WARM


def line_of(picture, name):
    return next(line.strip() for line in str(picture).splitlines() if line.strip().startswith(name + " "))


@pytest.fixture
def loss():
    return (torch.ones(3, requires_grad=True) * 2).exp().sum()


def test_boxes_carry_the_callers_names():
    weight = torch.ones(3, requires_grad=True)
    hidden = weight.exp()
    total = hidden.sum()
    picture = gradviz.draw(total)
    assert line_of(picture, "weight") == "weight  [leaf, (3,)]  -- will get a gradient"
    assert line_of(picture, "hidden").startswith("hidden <- weight  [ExpBackward0, (3,)]  -- saves hidden")
    total.backward()
    assert "has a gradient" in line_of(gradviz.draw(total), "weight")
    assert "freed" in line_of(gradviz.draw(total), "hidden")
    assert "freed" not in str(picture)


def test_takes_nested_containers_even_if_they_hold_themselves(loss):
    things = {"a": [loss, {"b": loss * 2}], "count": 3}
    things["again"] = things
    assert "a[1].b <- a[0]" in str(gradviz.draw(things))


def test_shows_frozen_and_unreached_weights():
    model = nn.ModuleDict(
        {"first": nn.Linear(2, 2, bias=False), "frozen": nn.Linear(2, 2), "spare": nn.Linear(2, 2)}
    )
    model.frozen.requires_grad_(False)
    picture = gradviz.draw(model.frozen(model.first(torch.ones(1, 2))), model)
    assert line_of(picture, "model.frozen.weight").endswith("frozen")
    assert "model.frozen.weight" in line_of(picture, "addmm")
    assert "!! gets no gradient" in line_of(picture, "model.spare.weight")


def test_does_not_call_weights_inside_a_checkpoint_starved():
    model = nn.Linear(2, 2)
    picture = gradviz.draw(checkpoint(model, torch.ones(2, requires_grad=True), use_reentrant=True), model)
    assert "!!" not in str(picture)
    assert "hides its inside" in str(picture)


def test_does_not_run_a_checkpoint_again():
    calls = []
    output = checkpoint(
        lambda t: calls.append(1) or t.exp(), torch.ones(2, requires_grad=True), use_reentrant=False
    )
    assert "checkpoint" in str(gradviz.draw(output))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("tensor", "reason"), [(torch.ones(2), "no_grad"), (torch.ones(2, dtype=torch.int64), "it is int64")]
)
def test_a_tensor_without_a_graph_says_why(tensor, reason):
    assert "has no graph" in gradviz.draw(tensor).svg
    assert reason in str(gradviz.draw(tensor))


@pytest.mark.parametrize(
    ("thing", "advice"), [(1.5, "item"), ([], "list"), ("loss", "tensor"), (nn.ReLU(), "Call")]
)
def test_something_without_a_tensor_is_refused(thing, advice):
    with pytest.raises(TypeError, match=advice):
        gradviz.draw(thing)


def test_bad_options_are_refused(loss):
    with pytest.raises(TypeError, match=r"draw\(\[a, b\]\)"):
        gradviz.draw(loss, loss)
    with pytest.raises(ValueError, match="depth"):
        gradviz.draw(loss, depth=-1)


@pytest.mark.parametrize("name", ["a\n\nb", " ", "\x00\x1b[31m", "x" * 30_000, "</font><b>", "\ud800"])
def test_awkward_names_still_draw(loss, name):
    picture = gradviz.draw({name: loss})
    ElementTree.fromstring(picture.svg)
    assert "\x1b" not in str(picture)


def test_the_same_graph_gives_the_same_bytes():
    first, second = (gradviz.draw(nn.Linear(2, 2)(torch.ones(2))).svg for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("suffix", "start"), [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")]
)
def test_saves(loss, tmp_path, capfd, suffix, start):
    path = tmp_path / f"my graph.{suffix}"
    gradviz.draw(loss).save(path)
    assert path.read_bytes().startswith(start)
    assert capfd.readouterr().err == ""


def test_an_unknown_format_leaves_the_file_alone(loss, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    with pytest.raises(ValueError, match=r"\.svg"):
        gradviz.draw(loss).save(path)
    assert path.read_text() == "mine"


def test_without_graphviz_there_is_text_and_advice(loss, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", "")
    picture = gradviz.draw(loss)
    bundle = picture._repr_mimebundle_()
    assert bundle["text/plain"] == f"{picture}\n{layout.ADVICE}" and "image/svg+xml" not in bundle


def test_only_a_fault_is_warm_and_the_legend_lists_only_what_is_there():
    program = "hidden = model[0](x){}\ntrain(hidden.sum())"
    healthy, broken = (execute(program.format(cut)).run.draw() for cut in ("", ".detach()"))
    assert WARM not in healthy.dot and "dashed" not in healthy.dot
    assert WARM in broken.dot and "dashed: ran, but not recorded" in broken.dot
    assert ": hidden = model[0](x).detach()" in line_of(broken, "!! cut at line")
    assert "not recorded]  !! backward() raised here" in line_of(broken, "loss")


def test_a_trace_shows_the_inside_of_a_checkpoint():
    outcome = execute("train(checkpoint(model[2], model[0](x), use_reentrant=True).sum())")
    picture = outcome.run.draw(names={"net": outcome.variables["model"]})
    assert re.search(r"\[reentrant checkpoint, line \d+: not recorded\]\n    net.2 <- ", str(picture))
    assert "has a gradient" in line_of(picture, "net.2.weight")


def test_a_very_deep_graph_is_cut_short_and_can_be_freed():
    megabytes = 2 if sys.version_info[:2] == (3, 13) else 1  # 3.13 needs that to free any long linked list
    program = f"""
import threading, torch, gradviz
def main():
    with gradviz.trace() as run:
        traced = torch.ones(1, requires_grad=True)
        for _ in range(20_000):
            traced = traced + 1
    print(run.draw(traced), gradviz.draw(traced))
threading.stack_size({megabytes} << 20)
threading.Thread(target=main).start()
"""
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", program], capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"add × 19,99\d", done.stdout) and "!!" not in done.stdout
    assert done.stdout.count("Cut short") == 1


def test_the_helper_needs_neither_jupyter_nor_lightning():
    program = "import sys; from gradviz import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"IPython", "ipywidgets", "lightning", "matplotlib", "gradviz.course"}


LOADING = """
import sys, torch, gradviz
assert [name for name in sys.modules if name.startswith("gradviz")] == ["gradviz"]
assert set(gradviz.__all__) <= set(dir(gradviz)) and not hasattr(gradviz, "tracer")
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

def step():
    loss = model(torch.ones(2)).sum()
    loss.backward()
    optimizer.step()

step()  # PyTorch makes imports of its own
with gradviz.trace(why=True):
    loaded = set(sys.modules)
    step()
    assert gradviz.draw and set(sys.modules) == loaded, set(sys.modules) - loaded
"""


def test_the_package_is_loaded_at_its_first_use_and_not_during_a_step():
    done = subprocess.run([sys.executable, "-c", LOADING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_extension_loads_the_public_names_before_it_records():
    program = "import sys, gradviz.entry.ipython; before = set(sys.modules); gradviz.draw\n"
    subprocess.run([sys.executable, "-c", program + "assert set(sys.modules) == before"], check=True)


def test_a_line_from_another_file_or_cell_says_so():
    variables = {}
    exec(compiled("def forward(w):\n    hidden = w.exp()\n    return hidden.sin()\n"), variables)
    with gradviz.trace() as run:
        total = variables["forward"](torch.ones(2, requires_grad=True)).sum()
    assert "line 2 in forward" in line_of(run.draw(total), "hidden")
    assert " in " not in line_of(run.draw(total), "total")


def test_a_named_weight_stays_connected_behind_a_needless_detach():
    first, second = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with gradviz.trace() as run:
        with torch.no_grad():
            hidden = first * 2
        total = (hidden.detach() * second).sum()
    assert "<- first" in line_of(run.draw(total, {"first": first, "second": second}), "hidden")


def svg_texts(picture, tag="text"):
    return [element.text for element in ElementTree.fromstring(picture.svg).iterfind(".//{*}" + tag)]


def traced_files(folder):
    """A cut in one `block.py`, used from another."""
    variables = {}
    for name, source in {
        "inner": "def inner(w):\n    h = w.exp()\n    return h.detach()  # <b> & \\N \x1b\n",
        "outer": "def outer(w, v):\n    h = inner(w) * v\n    loss = h.sum()\n    return loss\n",
    }.items():
        path = folder / name / "block.py"
        path.parent.mkdir(parents=True)
        path.write_text(source)
        exec(compile(source, str(path), "exec"), variables)
    w, v = (torch.ones(2, requires_grad=True) for _ in range(2))
    with gradviz.trace() as run:
        total = variables["outer"](w, v)
    return run.draw(total, {"w": w, "v": v})


def test_a_line_has_its_file_when_there_are_several(tmp_path):
    picture = traced_files(tmp_path)
    assert "inner/block.py:2]" in line_of(picture, "h #1")
    assert "outer/block.py:3]" in line_of(picture, "loss")
    assert "cut at inner/block.py:3" in str(picture)
    assert not re.search(r"line \d", str(picture))


def test_hovering_shows_file_line_and_source_wherever_the_files_lie(tmp_path):
    picture = traced_files(tmp_path / "here")
    titles = svg_texts(picture, "title")
    assert "inner/block.py:2\nh = w.exp()" in titles
    assert titles.count("inner/block.py:3\nreturn h.detach()  # <b> & \\N \\x1b") == 2  # the box and the cut
    assert picture.svg == traced_files(tmp_path / "there").svg


def test_a_cell_has_no_file_name(tmp_path):
    source, variables = "def forward(w):\n    hidden = w.exp()\n    return hidden.sin()\n", {}
    cell = str(tmp_path / "ipykernel_123" / "456.py")
    linecache.cache[cell] = (len(source), None, source.splitlines(keepends=True), cell)
    exec(compile(source, cell, "exec"), variables)
    with gradviz.trace() as run:
        total = variables["forward"](torch.ones(2, requires_grad=True)).sum()
    assert "line 2 in forward\nhidden = w.exp()" in svg_texts(run.draw(total), "title")
    assert "456.py" not in run.draw(total).svg


def test_the_lines_in_a_faults_words_have_their_files_too(tmp_path):
    path, variables = tmp_path / "spoil.py", {}
    path.write_text("def spoil(h):\n    h.add_(1)\n")
    exec(compile(path.read_text(), str(path), "exec"), variables)
    with pytest.raises(RuntimeError), gradviz.trace() as run:
        hidden = torch.ones(2, requires_grad=True).exp()
        variables["spoil"](hidden)
        hidden.sum().backward()
    assert "changed at spoil.py:2" in str(run.draw())
    assert "failed, test_draw.py:" in str(run.draw())


def test_every_box_has_a_name_of_its_own(loss):
    picture = gradviz.draw({"exp #1": (loss.exp() * 2).exp()})
    names = ["exp #1", "exp #2", "exp #3"]
    assert [svg_texts(picture).count(name) for name in names] == [1, 1, 1]
    assert all(line_of(picture, name) for name in names) and "exp" not in svg_texts(picture)


def test_the_cause_is_shown_although_it_made_no_tensor():
    outcome = execute(
        """
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(12):
            model(x).sum().backward()
            optimizer.zero_grad()
            optimizer.step()
        """
    )
    picture, (finding,) = outcome.run.draw(), outcome.run.findings
    assert f"✗ cause of gradients-cleared-early, line {finding.cause.line}" in svg_texts(picture)
    assert "optimizer.zero_grad()" in svg_texts(picture)
    assert "!! its gradient is cleared before the step" in line_of(picture, "model.0.weight")
    assert "cause" not in str(outcome.run.draw(torch.ones(1, requires_grad=True).exp()))


def test_frozen_trainable_and_faulty_differ_in_greyscale_and_no_text_is_small():
    frozen, trainable, unused = torch.ones(1), *(torch.ones(1, requires_grad=True) for _ in range(2))
    names = {"frozen": nn.Parameter(frozen, requires_grad=False), "trainable": trainable, "unused": unused}
    svg = gradviz.draw(trainable * names["frozen"], names).svg
    tones = []
    for box in ElementTree.fromstring(svg).iterfind(".//{*}g[@class='node']"):
        if box.find("{*}text").text in names:
            red, green, blue = bytes.fromhex(box.find("{*}path").get("fill")[1:])
            tones.append(0.299 * red + 0.587 * green + 0.114 * blue)
    darkest, middle, lightest = sorted(tones)
    assert middle - darkest > 15 and lightest - middle > 15
    assert min(map(float, re.findall(r'font-size="([\d.]+)"', svg))) >= 11


def cuts_in(program):
    outcome = execute("w, v = (torch.randn(4, requires_grad=True) for _ in range(2))\n" + program)
    assert outcome.error is None
    picture = outcome.run.draw(outcome.variables["total"])
    assert ("arrowhead=tee" in picture.dot) == ("cut at" in str(picture))
    return re.findall(r"(--|!!) cut at line \d+: (.*)", str(picture))


@pytest.mark.parametrize(
    "expression",
    [
        "torch.where(w > 0, w, 0.0)",
        "torch.where((w > 0) & ~(w > 1), w.exp(), v)",
        "w.masked_fill(w < 0, 0)",
        "w[w.argmax()]",
    ],
)
def test_a_mask_or_index_that_starves_nothing_is_no_cut(expression):
    assert cuts_in(f"total = ({expression}).sum()") == []


def test_a_mask_is_a_cut_where_it_is_the_only_way_or_is_taken_for_a_number():
    assert cuts_in("mask = w > 0\ntotal = torch.where(mask, v, 0.0).sum()") == [("!!", "mask = w > 0")]
    assert cuts_in("hits = w > 0\ntotal = hits.float().mean() + w.sum()") == [("--", "hits = w > 0")]


def test_an_index_is_not_blamed_beside_the_real_cut():
    program = "index = w.argmax()\nchosen = w[index].detach()\ntotal = (chosen * v).sum()"
    assert cuts_in(program) == [("!!", "chosen = w[index].detach()")]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_gradient_that_is_not_finite_says_so(bad, traced):
    spoiled, large = (torch.ones(2, requires_grad=True) for _ in range(2))
    with gradviz.trace() if traced else contextlib.nullcontext():
        total = (spoiled * torch.tensor([1, bad]) + large * 3e38).sum()
        total.backward()
        picture, alone = gradviz.draw(total), gradviz.draw(spoiled)
    assert all(line_of(p, "spoiled").endswith("!! its gradient is not finite") for p in (picture, alone))
    assert line_of(picture, "large").endswith("-- has a gradient")


def test_a_sparse_gradient_that_is_not_finite_is_seen_behind_a_checkpoint():
    table = nn.Embedding(3, 2, sparse=True)
    scale = torch.full((1,), torch.nan, requires_grad=True)
    total = checkpoint(lambda s: table(torch.tensor([1])) * s, scale, use_reentrant=True).sum()
    total.backward()
    assert "not finite" in line_of(gradviz.draw(total, {"table": table}), "table.weight")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_the_text_can_be_printed_on_any_console(monkeypatch, encoding):
    hidden = torch.ones(1, requires_grad=True)
    for _ in range(30):
        hidden = hidden.sin()
    picture, stream = gradviz.draw({"損失": hidden.sum()}), io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    print(picture, flush=True)
    assert re.search(r"[x×] \d\d.*\\u640d\\u5931", stream.buffer.getvalue().decode(encoding), re.DOTALL)
    assert "損失" in picture.svg


def test_a_healthy_picture_says_once_that_backward_freed_its_tensors():
    outcome = execute(
        "hidden = model(x).exp()\nloss = hidden.sin().sum()\ntrain(loss)\nmore = hidden.cos().sum()"
    )
    run, variables = outcome.run, outcome.variables
    assert str(run.draw(variables["loss"])).count("freed") == 1
    mixed = run.draw(variables["more"])  # here it is news, since the newest operation still holds its tensor
    assert "freed" in line_of(mixed, "hidden") and "Backward has run" not in str(mixed)


def test_trivial_operations_join_the_line_that_made_them():
    program = "h = (model(x).view(-1).double() * 2 + 1).exp(){}\nloss = h.sum()\ntrain(loss)"
    joined = execute(program.format("")).run.draw()
    assert re.search(r"^h <- model.2  \[ExpBackward0 \+ 4 more, \(\d+,\), line \d+\]", line_of(joined, "h"))
    assert "cut at line" in str(execute(program.format(".detach().view(-1)")).run.draw())


def test_a_fold_counts_apart_the_weights_that_are_frozen_or_in_no_optimizer():
    outcome = execute(
        """
        judge = nn.Sequential(nn.Linear(1, 2).requires_grad_(False), nn.Linear(2, 1))
        for _ in range(3):
            train(judge(model(x)).sum())
        """
    )
    picture = outcome.run.draw(names={"judge": outcome.variables["judge"]}, depth=0)
    assert "weights: 2 frozen, 2 " in line_of(picture, "judge") and "trainable" not in line_of(
        picture, "judge"
    )


def test_drawing_leaves_no_name_in_the_record():
    with gradviz.trace() as run:
        hidden_from_view = SimpleNamespace(tensor=torch.ones(2, requires_grad=True).exp())
    before = str(run.draw(hidden_from_view.tensor))

    def drawn_with_a_name():
        alias = hidden_from_view.tensor
        return str(run.draw(alias))

    named, after = drawn_with_a_name(), str(run.draw(hidden_from_view.tensor))
    assert "alias" in named and after == before
