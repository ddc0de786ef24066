"""Lesson 07: gradients taken inside the steps of a Lightning module."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader

import gradviz

from ..output import message_of
from ..running import run_source
from . import Exercise
from .checks import Wrong, gradients, require_choices, require_close, require_gradients, require_tensor
from .costs import needless_create_graph, tells_costs
from .inner_gradients import AsFound, move_on


def in_step(call: str, step: str, function: Callable[[Tensor], Any], x: Tensor, **options: Any) -> Any:
    """What `function(x)` returns when `step` calls it, under a real `Trainer(**options).call`."""
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    results = []

    def run_step(module: Any, batch: Tensor) -> None:
        results.append(function(batch))

    methods = {"training_step": lambda module, batch: None, "configure_optimizers": lambda module: None}
    module = type("Module", (lightning.LightningModule,), methods | {step: run_step})()
    rows: Any = x
    loader = DataLoader(rows, batch_size=len(x))  # collates inside the loop, and so in the loop's mode
    loaders = [loader, loader] if (call, step) == ("fit", "validation_step") else [loader]
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        trainer = lightning.Trainer(
            accelerator="cpu",
            plugins=LightningEnvironment(),
            barebones=True,
            max_epochs=1,
            **options,
        )
        getattr(trainer, call)(module, *loaders)
    finally:
        logger.setLevel(level)
    return results[0]


def try_in_step(call: str, step: str, answer: Any, net: nn.Module, x: Tensor) -> dict[str, Any]:
    """Call `answer(net, x)` twice in a step. Each result is under the words that say where it came from."""
    where = f"In `{step}` under `{call}`"
    net.train(step == "training_step")

    def watched(batch: Tensor) -> dict[str, Any]:
        results, as_found = {}, AsFound(net, batch)
        for place in (where, f"{where}, called again on the same batch"):
            was_recording = torch.is_grad_enabled()
            try:
                results[place] = answer(net, batch)
            except RuntimeError as error:
                picture = draw() if "does not have a grad_fn" in str(error) else None
                raise Wrong(f"{place}, it raised {message_of(error)}", picture) from None
            if torch.is_grad_enabled() != was_recording:
                raise Wrong(
                    f"{place}, it leaves the grad mode changed for all that follows. Use a `with` block."
                )
            if results[place] is None:
                advice = "Is there a `return`, and did the gradient arrive?"
                raise Wrong(f"{place}, it runs, but returns `None`. {advice}", draw())
            as_found.require_undisturbed()
            if isinstance(results[place], Tensor) and not results[place].requires_grad:
                results[place] = results[place].clone()  # if it is a `.grad`, the next call may add to it
        return results

    def draw() -> gradviz.Picture | None:
        with suppress(ValueError):  # no backward ran, so there is nothing to draw
            return run.draw(names={"net": net})
        return None

    with gradviz.trace() as run:
        results: dict[str, Any] = in_step(call, step, watched, x)
    return results


def small_net(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 6, bias=False), nn.Tanh(), nn.Linear(6, outputs, bias=False))


@tells_costs(needless_create_graph)
def check_saliency(saliency: Any) -> str:
    net = small_net(4, 1)
    # As in a real fit, the first validation comes before any weight has a gradient.
    for index, step in enumerate(("validation_step", "training_step", "validation_step")):
        move_on(net.parameters(), earlier_gradients=index > 0)
        x = torch.randn(8 - index, 4)
        leaf = x.clone().requires_grad_()
        (reference,) = torch.autograd.grad(net(leaf).sum(), leaf)

        for where, found in try_in_step("fit", step, saliency, net, x).items():
            require_close(found, reference, f"{where}, it runs, but the result is not the gradient of `x`.")
    return "It gives the gradient in training and in validation, and leaves the weights and the mode alone."


OUTCOMES = ("gradient", "error", "nothing")
FUNCTIONS = """
def plain(net, x):
    r = torch.zeros(x.shape, requires_grad=True)
    net(x + r).sum().backward()
    return r.grad

def flagged(net, x):
    r = torch.zeros(x.shape, requires_grad=True)
    net(x + r).sum().requires_grad_().backward()
    return r.grad

@torch.enable_grad()
def enabled(net, x):
    return plain(net, x)
"""
CALLS = {  # the function, the step that calls it, the Trainer's method, and its `inference_mode`
    "A": ("plain", "training_step", "fit", True),
    "B": ("plain", "validation_step", "fit", False),
    "C": ("flagged", "validation_step", "fit", True),
    "D": ("enabled", "validation_step", "fit", True),
    "E": ("enabled", "test_step", "test", True),
    "F": ("enabled", "predict_step", "predict", False),
}


def outcome_of(name: str, step: str, call: str, inference_mode: bool) -> str:
    function = partial(run_source(FUNCTIONS, {"torch": torch})[name], nn.Linear(4, 1))
    try:
        result = in_step(call, step, function, torch.randn(8, 4), inference_mode=inference_mode)
    except RuntimeError as error:
        if "does not have a grad_fn" not in str(error):
            raise
        return "error"
    return "nothing" if result is None else "gradient"


def check_outcomes(answer: Any) -> str:
    outcomes = require_choices(answer, CALLS, OUTCOMES)
    wrong = [letter for letter, call in CALLS.items() if outcomes[letter] != outcome_of(*call)]
    if wrong:
        raise Wrong(
            f"{len(CALLS) - len(wrong)} of {len(CALLS)} are right. Look again at {wrong[0]}: which mode does "
            "Lightning set there, and does the function do anything that can undo that mode?"
        )
    return "All six match what a real Trainer did."


@tells_costs()
def check_decay_loss(decay_loss: Any) -> str:
    net = small_net(1, 1)
    weights = nn.ModuleDict({"net": net})
    places = [("fit", "training_step"), ("fit", "validation_step"), ("validate", "validation_step")]
    for index, (call, step) in enumerate([*places, places[0]]):
        move_on(net.parameters(), earlier_gradients=index > 0)
        t = 2 * torch.rand(8 + index, 1)
        leaf = t.clone().requires_grad_()
        u = net(leaf)
        (slope,) = torch.autograd.grad(u.sum(), leaf, create_graph=True)
        wanted = (slope + u).square().mean()
        reference = gradients(wanted, weights)

        for where, loss in try_in_step(call, step, decay_loss, net, t).items():
            require_tensor(loss, (), f"{where}, the loss")
            feedback = f"{where}, it runs, but the value is wrong. Is the real `du/dt` in it?"
            require_close(loss, wanted, feedback)
            if step == "training_step":
                require_gradients(loss, weights, reference)
    return (
        "The loss is right in training, in `fit`'s validation and in `validate`, and it trains the weights."
    )


@tells_costs(needless_create_graph)
def check_attack_loss(attack_loss: Any) -> str:
    net = small_net(4, 3)
    weights = nn.ModuleDict({"net": net})
    repeated, other = ((torch.randn(size, 4), torch.randint(3, (size,))) for size in (8, 5))
    for call, (x, y) in enumerate([repeated, repeated, other]):
        move_on(net.parameters(), earlier_gradients=call > 0)
        if call == 1:
            nn.init.normal_(net.get_parameter("2.weight"))  # so that the first direction is no good now
        leaf = x.detach().clone().requires_grad_()
        clean = F.cross_entropy(net(leaf), y)
        (slope,) = torch.autograd.grad(clean, leaf, retain_graph=True)
        wanted = clean + F.cross_entropy(net(leaf + 0.1 * slope.sign()), y)
        reference, as_found = gradients(wanted, weights), AsFound(net, x, y)

        loss = require_tensor(attack_loss(net, x, y), (), "The loss")
        disturbance = as_found.disturbance()
        changed = "Its value has changed. It should be the clean loss plus the attacked one."
        stale = "The first call is right, but a later one has the wrong value. Is an old gradient in it?"
        require_close(loss, wanted, stale if call else changed)
        try:
            require_gradients(loss, weights, reference)
        except RuntimeError as error:
            if "a second time" not in str(error):
                raise
            raise Wrong(
                "A backward on the returned loss goes through the graph a second time. The inner pass has "
                "used up the graph of `clean`: `autograd.grad` frees it just as `backward()` does."
            ) from None
        if disturbance:
            raise Wrong(disturbance)
    return "In three calls, both terms train the weights, and the gradients of earlier batches are kept."


EXERCISES = [
    Exercise(
        name="07-saliency",
        kind="mend",
        starter="""
            def saliency(net, x):
                x = x.detach().requires_grad_()
                net(x).sum().backward()
                return x.grad
        """,
        hints=[
            "In which mode does `fit` run `validation_step`? Is `net(x)` recorded there?",
            "Put the forward pass, and not only the backward, inside `with torch.enable_grad():`.",
            "`backward()` also adds to the weights' `.grad`. `torch.autograd.grad(output, x)` does not, and "
            "returns a tuple with the one gradient.",
        ],
        solution="""
            def saliency(net, x):
                with torch.enable_grad():
                    x = x.detach().requires_grad_()
                    (slope,) = torch.autograd.grad(net(x).sum(), x)
                return slope
        """,
        reason="`enable_grad` undoes Lightning's `no_grad` for this block only, so the forward pass is "
        "recorded. `autograd.grad` hands back the gradient of `x` and stores nothing in the weights.",
        checker=check_saliency,
    ),
    Exercise(
        name="07-six-calls",
        kind="diagnose",
        starter="""
            outcomes = {  # replace each ... with "gradient", "error" or "nothing"
                "A": ...,
                "B": ...,
                "C": ...,
                "D": ...,
                "E": ...,
                "F": ...,
            }
        """,
        hints=[
            "First write down the mode of each row: recording, `no_grad` or inference mode. "
            "`inference_mode=False` replaces inference mode with `no_grad`, and does nothing more.",
            "`enable_grad` undoes `no_grad` only. A flag on the result undoes neither, but gives backward "
            "somewhere to stop.",
        ],
        solution="""
            outcomes = {
                "A": "gradient",
                "B": "error",
                "C": "nothing",
                "D": "gradient",
                "E": "error",
                "F": "gradient",
            }
        """,
        reason="Only A starts with recording on. B, C, D and F run under `no_grad`: `plain` fails there, "
        "`flagged` stops at its new leaf, and `enabled` works. E runs in inference mode, which `enable_grad` "
        "cannot undo.",
        checker=check_outcomes,
        choices=OUTCOMES,
    ),
    Exercise(
        name="07-decay-loss",
        kind="transfer",
        starter="""
            def decay_loss(net, t):
                t = t.detach().requires_grad_()
                u = net(t)
                (du_dt,) = torch.autograd.grad(u.sum(), t, create_graph=True)
                return (du_dt + u).square().mean()
        """,
        hints=[
            "`validate` runs in inference mode, which `enable_grad` cannot undo. What can?",
            "Inside `with torch.inference_mode(False):` recording is on. But `t` was made before that.",
            "A detached inference tensor is still an inference tensor. Clone `t` inside the block.",
        ],
        solution="""
            def decay_loss(net, t):
                with torch.inference_mode(False):
                    t = t.clone().requires_grad_()
                    u = net(t)
                    (du_dt,) = torch.autograd.grad(u.sum(), t, create_graph=True)
                    return (du_dt + u).square().mean()
        """,
        reason="`inference_mode(False)` leaves inference mode and switches recording on, so it serves in all "
        "three places. The batch was made in inference mode, and its clone is an ordinary tensor.",
        checker=check_decay_loss,
    ),
    Exercise(
        name="07-attack-loss",
        kind="transfer",
        starter="""
            def attack_loss(net, x, y):
                x = x.detach().requires_grad_()
                clean = F.cross_entropy(net(x), y)
                clean.backward()
                attacked = x.detach() + 0.1 * x.grad.sign()
                return clean + F.cross_entropy(net(attacked), y)
        """,
        hints=[
            "`clean` is differentiated twice: here, and by Lightning as part of the result.",
            "Keep its graph for the second pass, or compute it again. Then ask what else the first pass "
            "leaves behind.",
            "`torch.autograd.grad` takes `retain_graph=True` too, and stores nothing in the weights.",
        ],
        solution="""
            def attack_loss(net, x, y):
                x = x.detach().requires_grad_()
                clean = F.cross_entropy(net(x), y)
                (slope,) = torch.autograd.grad(clean, x, retain_graph=True)
                attacked = x.detach() + 0.1 * slope.sign()
                return clean + F.cross_entropy(net(attacked), y)
        """,
        reason="One graph really is needed twice here, so `retain_graph=True` is right. With `backward()` "
        "the weights would get the clean gradient twice, and `zero_grad()` would lose the earlier batches.",
        checker=check_attack_loss,
    ),
]
