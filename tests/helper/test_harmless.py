"""A trace does not change the program, go blind, or scale badly. Each kind of fault has several inputs."""

import contextlib
import gc
import inspect
import os
import signal
import sys
import threading
import warnings
import weakref
from pathlib import Path

import pytest
import torch
from programs import assert_names_cause, assert_silent, compiled, execute
from torch import nn
from torch.overrides import TorchFunctionMode

import gradviz
from gradviz.recording import probe, stack

OWN = str(Path(gradviz.__file__).parent)
THEN_A_CUT = "\ntrain(mse(model(x).detach(), y))  # cause\n"


class Passive(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def stepper():
    model, x = nn.Linear(2, 1), torch.ones(2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        model(x).exp().sum().backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("steps", [None, 1])
@pytest.mark.parametrize("is_outside", [False, True])
@pytest.mark.parametrize("make", [lambda: torch.device("meta"), Passive], ids=["device", "own"])
def test_a_function_mode_ends_with_its_block(make, is_outside, steps):
    step, run, mode = stepper(), gradviz.trace(steps), make()
    first, second = (mode, run) if is_outside else (run, mode)
    with first:
        with second:
            step()
            step()
            assert len([other for other in probe.modes() if other is not run._tracing.recorder]) == 1
        assert len([other for other in probe.modes() if other is not run._tracing.recorder]) == is_outside
    assert probe.modes() == [] and torch.ones(1).device.type == "cpu"
    assert run.findings == [] and all(weight.fate == "trains" for weight in run.weights)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_raises_is_never_swallowed(kind):
    """The signal comes as each of gradviz's functions in turn begins, while modules come and go."""
    seen, lost = set(), []

    def handle(number, frame):
        raise kind

    def interrupt(frame, event, _):
        if frame.f_code.co_flags & inspect.CO_GENERATOR:  # closing one counts as a call, and takes no signal
            return
        if event == "call" and frame.f_code.co_filename.startswith(OWN) and frame.f_code not in seen:
            seen.add(frame.f_code)
            fired.append(frame.f_code.co_name)
            sys.setprofile(None)
            handle(int(signal.SIGINT), sys._getframe())

    fired = [None]
    while fired:
        fired.clear()
        with contextlib.suppress(kind), torch.enable_grad(), gradviz.trace():
            sys.setprofile(interrupt)
            try:
                stepper()()
            finally:
                sys.setprofile(None)
            lost += fired
    assert len(seen) > 50 and lost == [] and probe.modes() == []


@pytest.mark.parametrize(
    "look", ["the end", "a caught error", "a failed backward", "draw", "the report", "its last step"]
)
def test_a_deleted_tensor_is_freed(look):
    step = stepper()
    with gradviz.trace(steps=1) as run:
        big = torch.ones(9, requires_grad=True) * 2
        reference = weakref.ref(big)
        with contextlib.suppress(RuntimeError):
            if look == "a caught error":  # as in a retry after running out of memory
                big @ torch.ones(3)
            elif look == "a failed backward":
                big.backward()
            elif look == "draw":
                gradviz.draw(big)
            elif look == "the report":
                run._repr_mimebundle_()
            elif look == "its last step":
                step()
        if look != "the end":
            big = None
            assert reference() is None or (gc.collect(), reference())[1] is None
    del big
    assert reference() is None


class Norm(nn.Linear):
    def forward(self, x):
        hidden = nn.functional.linear(x, self.weight)
        return (hidden / (hidden.pow(2).mean() + 1).sqrt()).exp().log()


if hasattr(torch.jit, "script"):  # torch 2.16 no longer has TorchScript

    @pytest.mark.parametrize(
        "convert",
        [
            lambda: torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8)),
            lambda: torch.jit.script(Norm(4, 4)),
            lambda: torch.jit.trace(Norm(4, 4), torch.ones(2, 4)),
            lambda: torch.jit.trace(nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), torch.ones(2, 4)),
        ],
        ids=["script a transformer", "script", "trace a sqrt", "trace"],
    )
    def test_torch_jit_gives_the_same_numbers_and_warnings(convert):
        def outcome(context):
            torch.manual_seed(0)
            with warnings.catch_warnings(record=True) as caught, context:
                warnings.simplefilter("always")
                module = convert()
                module(torch.rand(2, 4)).square().sum().backward()
            tracer = [str(w.message) for w in caught if w.category is torch.jit.TracerWarning]
            return [p.grad is not None and p.grad.tolist() for p in module.parameters()], tracer

        outcome(contextlib.nullcontext())  # scripted code is optimized after its first run
        assert outcome(run := gradviz.trace()) == outcome(contextlib.nullcontext())
        assert not run._tracing.recorder.internal_error and all(
            finding.severity == "note" for finding in run.findings
        )


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot delete the working folder")
def test_a_deleted_working_folder_changes_neither_the_error_nor_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.raises(RuntimeError, match="element 0") as caught, gradviz.trace() as run:
        nn.Linear(2, 1)(torch.ones(2)).detach().backward()
    assert Path(__file__).name in caught.value.__notes__[0]
    assert Path(__file__).name in run._repr_mimebundle_()["text/html"] and "weight" in repr(run.weights)


@pytest.mark.parametrize(
    "start",
    [
        "nn.LazyLinear(2)(x).sum().backward()",
        "nn.Sequential(nn.LazyConv1d(2, 1), nn.LazyBatchNorm1d())(x[None]).sum().backward()",
        "torch.optim.Adam(nn.LazyLinear(2).parameters())",
        """
import contextlib
table = nn.Embedding(3, 2, sparse=True)
table(torch.tensor([1])).sum().backward()
with contextlib.suppress(RuntimeError):
    torch.optim.Adam(table.parameters()).step()
""",
        "try:\n    optimizer.step(lambda: 1 / 0)\nexcept ZeroDivisionError as error:\n    kept = error",
        """
hook = optimizer.register_step_pre_hook(lambda *_: 1 / 0)
try:
    optimizer.step()
except ZeroDivisionError as error:
    kept = error
hook.remove()
""",
        "import gradviz\nwith gradviz.trace():\n    torch.optim.SGD(nn.Linear(2, 2).parameters())",
        "import gradviz\nwith gradviz.trace(steps=1):\n" + "    train(mse(model(x), y))\n" * 2,
    ],
    ids=[
        "lazy",
        "lazier",
        "never built",
        "step raises",
        "closure raises",
        "hook raises",
        "nested",
        "nested steps",
    ],
)
def test_it_still_sees_a_cut_after(start):
    assert_names_cause(start + THEN_A_CUT, "graph-cut")


def test_lazy_weights_train():
    outcome = assert_silent("""
        model = nn.Sequential(nn.LazyLinear(4), nn.Tanh(), nn.LazyLinear(1))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            train(mse(model(x), y))
    """)
    outcome.run.assert_trains(outcome.variables["model"])
    assert len(outcome.run.weights) == 4


def test_an_inner_and_an_outer_trace_agree():
    outcome = execute("""
        import gradviz
        with gradviz.trace() as inner:
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(3):
                train(mse(model[2](model[:2](x).detach()), y))
    """)
    inner = outcome.variables["inner"]
    assert [finding.code for finding in inner.findings] == ["graph-cut"]
    assert [f.cause for f in inner.findings] == [f.cause for f in outcome.run.findings]
    assert [w.fate for w in inner.weights] == [w.fate for w in outcome.run.weights]


def lines_run(source):
    """The work that gradviz does for a program and its report, counted in lines of Python."""
    count = 0

    def tally(frame, event, _):
        nonlocal count
        count += 1
        return tally

    code, before = compiled("import torch\nfrom torch import nn\n" + source), sys.gettrace()
    sys.settrace(lambda frame, *_: tally if frame.f_code.co_filename.startswith(OWN) else None)
    try:
        with gradviz.trace() as run:
            exec(code, {})
        assert repr(run) and repr(run.weights) and not run._tracing.recorder.internal_error
    finally:
        sys.settrace(before)
    return count


def logging_script(size, read):
    helpers = "".join(f"def f{i}(a, b):\n    c = a + b\n    return max(c, a)\n" for i in range(size // 2))
    logs = "".join(f"h{i + 1} = h{i} * 0.5\nlog{i} = {read.format(i)}\n" for i in range(size))
    return f"{helpers}h0 = torch.ones(2, requires_grad=True)\n{logs}h{size}.sum().backward()\n"


def many_weights(make, use="w"):
    return f"""
weights = {make}
optimizer = torch.optim.SGD(weights, lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    torch.cat([{use} for i, w in enumerate(weights)]).sum().backward()
    optimizer.step()
"""


GROWING = {
    "item": lambda n: logging_script(n, "h{}.sum().item()"),
    "one name": lambda n: (
        "h = torch.ones(2, requires_grad=True)\n" + "h = h * 0.5\nlog = h[0].item()\n" * 3 * n
    ),
    "tolist": lambda n: logging_script(n, "torch.tensor(h{}.tolist())"),
    "one storage": lambda n: many_weights(
        f"[nn.Parameter(r) for r in torch.ones({6 * n}, 1).unbind()]", "w.view(1)"
    ),
    "one module": lambda n: many_weights(f"nn.ParameterList(torch.ones(1) for _ in range({6 * n}))"),
    "half cut": lambda n: many_weights(
        f"nn.ParameterList(torch.ones(1) for _ in range({6 * n}))", "w.detach() if i % 2 else w"
    ),
}


@pytest.mark.parametrize("name", GROWING)
def test_four_times_the_program_is_four_times_the_work(name, monkeypatch):
    monkeypatch.setattr("gradviz.recording.registry._MOST_ALIASES", 16)  # so that a small program passes it
    lines_run(GROWING[name](2))
    assert lines_run(GROWING[name](48)) < 4.6 * lines_run(GROWING[name](12))


IN_A_THREAD = """
import threading
def elsewhere(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]
for _ in range(20):
    {}
"""


@pytest.mark.parametrize(
    "step",
    [
        "train(mse(elsewhere(lambda: model(x)), y))",
        "train(mse(model[2](elsewhere(lambda: model[:2](x))), y))",
        "train(elsewhere(lambda: mse(model(x), y)))",
        "optimizer.zero_grad(); mse(model(x), y).backward(); elsewhere(optimizer.step)",
        "optimizer.zero_grad(); elsewhere(mse(model(x), y).backward); optimizer.step()",
        "elsewhere(optimizer.zero_grad); mse(model(x), y).backward(); optimizer.step()",
        "elsewhere(lambda: train(mse(model(x), y)))",
    ],
)
def test_training_that_is_shared_with_a_thread_is_right_or_marked_unseen(step):
    run = execute(IN_A_THREAD.format(step)).run
    assert {finding.code for finding in run.findings} <= {"not-visible"}, str(run)
    assert run.findings or "All 4 trainable weights" in str(run) or "cannot say" in str(run), str(run)
    assert all(weight.fate == "trains" or "could not see" in weight.why for weight in run.weights), (
        run.weights
    )


def test_a_graph_from_another_thread_is_not_taken_for_this_one_s():
    made, weight, other = [], torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)

    def traced():  # in a new thread too, so that both number their nodes from 0
        with gradviz.trace() as run:
            own = weight.exp().exp()
            thread = threading.Thread(target=lambda: made.append(other.sin().cos()))
            thread.start()
            thread.join()
            made.extend(str(run.draw(tensor)) for tensor in (made[0], own))

    outer = threading.Thread(target=traced)
    outer.start()
    outer.join()
    assert "SinBackward" in made[1] and "ExpBackward" not in made[1] and "ExpBackward" in made[2]


@pytest.mark.skipif(os.name != "posix", reason="needs a symlink")
def test_a_standard_library_behind_a_symlink_is_not_the_user_s(tmp_path):
    (tmp_path / "opt").symlink_to(Path(os.__file__).parent)
    (tmp_path / "mine").symlink_to(Path(__file__).parent)
    library = tmp_path / "opt" / "heapq.py"
    assert stack.role_of(str(library)) is stack.Role.PLUMBING
    assert stack.role_of(str(tmp_path / "mine" / "main.py")) is stack.Role.USER
    source = f"""
        library = {{}}
        exec(compile("def call(function): return function()", {str(library)!r}, "exec"), library)
        train(library["call"](model(x).sum().detach))  # cause
    """
    assert_names_cause(source, "graph-cut")


@pytest.mark.parametrize("make", [lambda: torch.device("meta"), Passive], ids=["device", "own"])
def test_a_mode_that_was_entered_before_the_trace_may_end_inside_it(make):
    mode = make()
    mode.__enter__()
    with pytest.raises(RuntimeError, match="grad_fn"), gradviz.trace() as run:
        mode.__exit__(None, None, None)
        assert torch.ones(1).device.type == "cpu"
        torch.ones(1, requires_grad=True).detach().sum().backward()
    assert probe.modes() == [] and [finding.code for finding in run.findings] == ["graph-cut"]


def test_the_default_device_can_change_inside_a_trace():
    torch.set_default_device("meta")
    try:
        with gradviz.trace() as run:
            torch.set_default_device("cpu")
            stepper()()
    finally:
        torch.set_default_device(None)
    assert probe.modes() == [] and {weight.fate for weight in run.weights} == {"trains"}
