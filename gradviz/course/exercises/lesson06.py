"""Lesson 06: losses that are made from gradients."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import grad

from ..running import run_source
from . import Exercise
from .checks import Wrong, gradients, require_choices, require_close, require_gradients, require_tensor
from .costs import tells_costs
from .inner_gradients import AsFound, move_on

LATER_CALL = (
    "The first call is right, but a later one has the wrong value. Does it keep something from an earlier "
    "call, such as a `.grad` on its input, or rely on a number that can change?"
)


def curved_net(inputs: int) -> nn.Module:
    """Its weights are large enough for second derivatives to matter."""
    net = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))
    for weight in net.parameters():
        nn.init.normal_(weight)
    return net


def batches(columns: int) -> Iterator[Tensor]:
    """One batch twice, which shows up whatever an answer leaves on it, and then one of another size."""
    repeated = torch.randn(8, columns)
    yield from (repeated, repeated, torch.randn(13, columns))


def centre_slopes(critic: nn.Module, x: Tensor) -> None:
    """Scale the critic so that some slopes are shorter than 1 and some longer: the penalty has two sides."""
    inputs = x.detach().clone().requires_grad_()
    lengths = grad(critic(inputs).sum(), inputs)[0].norm(dim=1)
    with torch.no_grad():
        critic.get_parameter("2.weight").div_(lengths.mean())


@tells_costs()
def check_gradient_penalty(gradient_penalty: Any) -> str:
    critic = curved_net(3)
    named = nn.ModuleDict({"critic": critic})  # so that feedback says `critic.0.weight`, and not `0.weight`
    for call, x in enumerate(batches(3)):
        move_on(critic.parameters(), earlier_gradients=call > 0)
        centre_slopes(critic, x)
        inputs = x.detach().clone().requires_grad_()
        (slopes,) = grad(critic(inputs).sum(), inputs, create_graph=True)
        reference = (slopes.norm(dim=1) - 1).square().mean()
        wanted, as_found = gradients(reference, named), AsFound(critic, x)

        penalty = require_tensor(gradient_penalty(critic, x), (), "The penalty")
        disturbance = as_found.disturbance()
        changed = "The penalty's value has changed. That was right as it was given."
        require_close(penalty, reference, LATER_CALL if call else changed)
        require_gradients(penalty, named, wanted)
        if disturbance:
            raise Wrong(disturbance)
    return "In three calls, the penalty has the right value and gives every weight the right gradient."


RESULTS = ("works", "no grad_fn", "unused")
PROGRAM = """
x = torch.rand(4, requires_grad=True)
w = torch.rand(4, requires_grad=True)
hidden = w * x
y = hidden.sin().sum()
(kept,) = grad(y, x, retain_graph=True)
(created,) = grad(y, x, create_graph=True)
"""
CALLS = {
    "A": "grad(y, hidden)",
    "B": "grad(y, x.view(2, 2))",
    "C": "grad(kept.sum(), w)",
    "D": "grad(created.clone().sum(), w)",
    "E": "grad(kept.requires_grad_().sum(), w)",
    "F": "grad((kept * x).sum(), w)",
}


def result_of(call: str) -> str:
    try:
        run_source(PROGRAM + call, {"torch": torch, "grad": grad})
    except RuntimeError as error:
        return "unused" if "been used in the graph" in str(error) else "no grad_fn"
    return "works"


def check_results(answer: Any) -> str:
    results = require_choices(answer, CALLS, RESULTS)
    wrong = [name for name, call in CALLS.items() if results[name] != result_of(call)]
    if wrong:
        raise Wrong(
            f"{len(CALLS) - len(wrong)} of {len(CALLS)} are right. Look again at {wrong[0]}, "
            f"`{CALLS[wrong[0]]}`: does its first argument have a graph? If so, is the second in that graph?"
        )
    return "All six match what PyTorch did."


@tells_costs()
def check_heat_loss(heat_loss: Any) -> str:
    net = curved_net(2)
    named = nn.ModuleDict({"net": net})
    for call, points in enumerate(batches(2)):
        move_on(net.parameters())
        inputs = points.detach().clone().requires_grad_()
        (first,) = grad(net(inputs).sum(), inputs, create_graph=True)
        (second,) = grad(first[:, 0].sum(), inputs, create_graph=True)
        reference = (first[:, 1] - second[:, 0]).square().mean()
        wanted, as_found = gradients(reference, named), AsFound(net, points)

        loss = require_tensor(heat_loss(net, points), (), "The loss")
        disturbance = as_found.disturbance()
        if loss == 0:
            raise Wrong(
                "It runs, but the loss is 0 for an untrained network. The temperature does depend on "
                "position and time, so zeros are not its derivatives. Which tensor went into `net`?"
            )
        feedback = (
            "It runs, but the loss has the wrong value. Are `u_t` and `u_xx` each from the right column, "
            "and of the same shape?"
        )
        require_close(loss, reference, LATER_CALL if call else feedback)
        try:
            require_gradients(loss, named, wanted)
        except RuntimeError as error:
            if "a second time" not in str(error):
                raise
            raise Wrong(
                "The value is right, but the caller's backward goes through the graph a second time: a pass "
                "inside your function has freed it. Is every derivative in the loss recorded, the last too?"
            ) from None
        if disturbance:
            raise Wrong(disturbance)
    return "In three calls, the loss is right, and its gradient reaches the weights through both derivatives."


def try_trial_step(loss_after_step: Any, weights: nn.ParameterDict, order: list[str], lr: float) -> None:
    def by_name(values: Iterable[Tensor]) -> list[Tensor]:
        values = list(values)
        if len(values) != len(order):
            raise Wrong("`practice` and `exam` need all the weights, also those that the step leaves alone.")
        return [values[order.index(name)] for name in ("body", "practice_head", "exam_head")]

    # One operation each, so that a picture is about the learner's step.
    def practice(values: Iterable[Tensor]) -> Tensor:
        body, practice_head, _ = by_name(values)
        return F.mse_loss(body, practice_head)

    def exam(values: Iterable[Tensor]) -> Tensor:
        body, _, exam_head = by_name(values)
        return F.mse_loss(body, exam_head)

    start = [weights[name] for name in order]
    slopes = grad(practice(start), start, create_graph=True, materialize_grads=True)
    reference = exam([weight - lr * slope for weight, slope in zip(start, slopes, strict=True)])
    wanted, as_found, given = gradients(reference, weights), AsFound(weights), list(start)

    loss = require_tensor(loss_after_step(practice, exam, given, lr), (), "The loss")
    if list(map(id, given)) != list(map(id, start)):
        raise Wrong("It changes the caller's list of `weights`. Put the stepped ones in a new list.")
    as_found.require_undisturbed()
    require_close(loss, reference, "It runs, but this is not the exam's loss after one step of size `lr`.")
    require_gradients(loss, dict(weights.items()), wanted)


@tells_costs()
def check_loss_after_step(loss_after_step: Any) -> str:
    levels = {"body": 0, "practice_head": 2, "exam_head": -2}  # apart, so that no slope is small by chance
    weights = nn.ParameterDict({name: level + torch.rand(4) for name, level in levels.items()})
    order = list(levels)
    for lr in (0.3, 0.1, 0.5):
        try_trial_step(loss_after_step, weights, order, lr)
        move_on(weights.values())
        order = [order[-1], *order[:-1]]  # the idle weight takes each place in turn
    return "Every weight gets its exact gradient, the part that flows through the practice step included."


EXERCISES = [
    Exercise(
        name="06-gradient-penalty",
        kind="mend",
        starter="""
            def gradient_penalty(critic, x):
                x = x.detach().requires_grad_()
                critic(x).sum().backward()
                slopes = x.grad
                return (slopes.norm(dim=1) - 1).square().mean()
        """,
        hints=[
            "Does `slopes` have a `grad_fn`? It needs one, if the penalty is to reach the critic.",
            "Autograd must record the backward pass that computes `slopes`. One keyword asks for that.",
            "`backward` stores a gradient in every weight. `torch.autograd.grad(output, x, ...)` returns "
            "just the one for `x`, in a tuple.",
        ],
        solution="""
            def gradient_penalty(critic, x):
                x = x.detach().requires_grad_()
                (slopes,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
                return (slopes.norm(dim=1) - 1).square().mean()
        """,
        reason="`create_graph=True` records how `slopes` follows from the critic's weights, and "
        "`autograd.grad` leaves their `.grad` alone. Each score depends only on its own row, so the gradient "
        "of their sum holds each row's slope.",
        checker=check_gradient_penalty,
    ),
    Exercise(
        name="06-which-error",
        kind="diagnose",
        starter="""
            results = {  # replace each ... with "works", "no grad_fn" or "unused"
                "A": ...,
                "B": ...,
                "C": ...,
                "D": ...,
                "E": ...,
                "F": ...,
            }
        """,
        hints=[
            "First ask whether anything that went into the first argument needs a gradient. If nothing does, "
            "it has no `grad_fn`.",
            "Then follow its graph upwards. Do you meet the second argument, that very tensor? It need not "
            "be a leaf.",
            "`kept` is a constant. No path leads through it, whatever is done with it afterwards.",
        ],
        solution="""
            results = {
                "A": "works",
                "B": "unused",
                "C": "no grad_fn",
                "D": "works",
                "E": "unused",
                "F": "unused",
            }
        """,
        reason="`y` was computed from `hidden` (A), but not from a view made later (B). `created` has a "
        "history, and so has its clone (D). `kept` has none (C). A rewrap (E) or a product with `x` (F) "
        "gives a graph, but `w` is not in it. So `autograd.grad` raises where `backward()` would be silent.",
        checker=check_results,
        choices=RESULTS,
    ),
    Exercise(
        name="06-heat-loss",
        kind="transfer",
        starter="""
            def heat_loss(net, points):
                points = points.detach().requires_grad_()
                u = net(points)
                x, t = points[:, 0], points[:, 1]
                (u_t,) = torch.autograd.grad(u.sum(), t, retain_graph=True)
                (u_x,) = torch.autograd.grad(u.sum(), x, create_graph=True)
                (u_xx,) = torch.autograd.grad(u_x.sum(), x)
                return (u_t - u_xx).square().mean()
        """,
        hints=[
            "There are two faults. For the first: was `u` computed from `x` and `t`, or from `points`?",
            "Differentiate with respect to `points` and take a column of the result. Or make `x` and `t` "
            "first, and stack them to make the network's input.",
            "The caller runs backward through `u_t` and through `u_xx`. So both need a history.",
        ],
        solution="""
            def heat_loss(net, points):
                points = points.detach().requires_grad_()
                u = net(points)
                (first,) = torch.autograd.grad(u.sum(), points, create_graph=True)
                u_x, u_t = first[:, 0], first[:, 1]
                (second,) = torch.autograd.grad(u_x.sum(), points, create_graph=True)
                u_xx = second[:, 0]
                return (u_t - u_xx).square().mean()
        """,
        reason="`points` is what went into the network, so you ask about it and slice the gradients. Each "
        "derivative in the loss is differentiated once more in training, so even the last needs "
        "`create_graph=True`.",
        checker=check_heat_loss,
    ),
    Exercise(
        name="06-loss-after-step",
        kind="transfer",
        starter="""
            def loss_after_step(practice, exam, weights, lr):
                slopes = torch.autograd.grad(practice(weights), weights)
                stepped = [weight - lr * slope for weight, slope in zip(weights, slopes, strict=True)]
                return exam(stepped)
        """,
        hints=[
            "A weight that the practice does not use really has a slope of zero. Which keywords say so?",
            "`allow_unused=True` gives `None` for it, which you must then handle. `materialize_grads=True` "
            "gives zeros.",
            "Once it runs, a silent fault is left. The slopes depend on the weights. Does autograd know how?",
        ],
        solution="""
            def loss_after_step(practice, exam, weights, lr):
                loss = practice(weights)
                slopes = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
                stepped = [weight - lr * slope for weight, slope in zip(weights, slopes, strict=True)]
                return exam(stepped)
        """,
        reason="Here zero is the true slope of an unused weight, so it is right to ask for it. Without "
        "`create_graph=True` nothing is raised, because `stepped` has a history through `weight`. But the "
        "gradient then misses how the step itself depends on the weights.",
        checker=check_loss_after_step,
    ),
]
