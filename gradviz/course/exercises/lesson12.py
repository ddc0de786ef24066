"""Lesson 12: masks that come too late, and steps that should not be taken."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..running import run_source
from . import Exercise
from .checks import (
    Gradients,
    Wrong,
    close,
    gradients,
    listed,
    require_choices,
    require_close,
    require_stored_gradients,
    require_tensor,
)
from .costs import tells_costs, with_costs
from .tensors_kept import tensors_kept


def require_clean_backward(
    result: Tensor, upstream: Tensor, leaves: Mapping[str, Tensor], wanted: Gradients
) -> None:
    if not result.requires_grad:
        raise Wrong("The result has no `grad_fn`, so no gradient passes through it.", result, leaves)
    result.backward(upstream)
    spoiled = [name for name, t in leaves.items() if t.grad is not None and not t.grad.isfinite().all()]
    if spoiled:
        feedback = f"The value is right, but there is NaN or infinity in the gradient of {listed(spoiled)}."
        raise Wrong(feedback, result, leaves)
    require_stored_gradients(leaves, wanted, result)


def costs_of_guard(answer: Any, computed: Tensor, *others: Tensor) -> Iterator[str]:
    """What is amiss with a guard whose value and gradient are right.

    `computed` is the argument that a model would compute. Its first entry must not be masked.
    """

    def is_finite(first: Tensor, dtype: torch.dtype = torch.float32) -> bool:
        arguments = [
            t.detach().to(dtype if t.is_floating_point() else t.dtype, copy=True) for t in (first, *others)
        ]
        result = answer(arguments[0].requires_grad_(), *arguments[1:])
        (gradient,) = torch.autograd.grad(result.sum(), arguments[0])
        return bool(result.isfinite().all() and gradient.isfinite().all())

    try:
        with torch.autograd.set_detect_anomaly(True):
            is_finite(computed)
    except RuntimeError as error:
        if "returned nan values" not in str(error):
            raise
        yield (
            "NaN still goes through backward, until something replaces it. Anomaly detection stops there, so "
            "you can no longer use it to find a real fault. Keep the bad values out of the operation's input."
        )

    spoiled = computed.detach().clone()
    spoiled[0, 0] = torch.nan
    with contextlib.suppress(Exception):  # to raise at a NaN is not to hide it
        if answer(spoiled, *others).isfinite().all():
            yield (
                "a NaN that the model itself produces also comes out as a plain number, as it does from "
                "`nan_to_num`. A run that has diverged would look healthy."
            )

    try:
        works_in_half = is_finite(computed, torch.float16)
    except RuntimeError:
        works_in_half = False
    if not works_in_half:
        yield "it fails in float16. If it has a constant such as `-1e9`, take that from `torch.finfo(dtype)`."


def check_depth_holes(depth_loss: Any) -> str:
    # Small depths show up a threshold, a clamp or an added constant that touches measured pixels.
    cases = [((6, 8), [0.0], 1), ((5, 9), [0.0, torch.nan], 1), ((4, 4), [], 1), ((6, 8), [0.0], 0.05)]
    for shape, holes, size in cases:
        predicted, depth = (size * torch.randn(shape).clamp(-2, 2).exp() for _ in range(2))
        for row, hole in enumerate(holes):
            depth[row, torch.randperm(shape[1])[:5]] = hole
        leaves, measured = {"predicted": predicted.requires_grad_()}, depth > 0
        wanted = F.mse_loss(predicted[measured].log(), depth[measured].log())
        reference = gradients(wanted, leaves)

        with tensors_kept({**leaves, "depth": depth}):
            loss = require_tensor(depth_loss(predicted, depth), (), "The loss")
        if not loss.isfinite():
            raise Wrong(f"The loss is now `{loss.item()}`. Remember that a hole can be 0 or NaN.")
        changed = (
            f"For depths near {size}, its value has changed. It should be the mean over measured pixels."
        )
        require_close(loss, wanted, changed)
        require_clean_backward(loss, torch.ones_like(loss), leaves, reference)
    praise = "With both kinds of hole, and with none, the value is unchanged and the gradient is right."
    depth = torch.tensor([[2.0, 0.0, torch.nan, 1.5]])
    return with_costs(praise, costs_of_guard(depth_loss, torch.ones_like(depth), depth))


LOSSES = {
    "a": "t.sqrt().sum()",
    "b": "(t.log() * (t > 0)).sum()",
    "c": "t[t > 0].log().sum()",
    "d": "torch.where(t > 0, 1 / t, 0).sum()",
    "e": "torch.where(t > 1, (t - 1).log(), 0).sum()",
    "f": "(100 * t).exp().clamp(max=10).sum()",
}


def trouble_in(formula: str) -> str:
    t = torch.tensor([0.0, 4.0], requires_grad=True)
    loss = run_source(f"loss = {formula}", {"torch": torch, "t": t})["loss"]
    (gradient,) = torch.autograd.grad(loss, t)
    return "forward" if not loss.isfinite() else "nowhere" if gradient.isfinite().all() else "backward"


TROUBLES = ("forward", "backward", "nowhere")


def check_trouble(answer: Any) -> str:
    trouble = require_choices(answer, LOSSES, TROUBLES)
    wrong = [name for name, formula in LOSSES.items() if trouble[name] != trouble_in(formula)]
    if wrong:
        raise Wrong(
            f"{len(LOSSES) - len(wrong)} of {len(LOSSES)} are right. Look again at `{wrong[0]}`: which "
            "values reach the sum? Which slopes does backward multiply by, even if only with a zero?"
        )
    return "All six match what PyTorch computes."


def check_empty_sequence(pool: Any) -> str:
    # Scores far from zero show up a mask that is not negative enough, and an `exp` that overflows.
    for lengths, offset in [([5, 0, 2, 1], 0), ([0, 3, 6, 0, 4], -9e5), ([2, 4, 0], 200), ([3, 2], 0)]:
        padding = torch.arange(max(lengths)) >= torch.tensor(lengths).unsqueeze(1)
        padding[1::2] = padding[1::2].flip(1)  # every other row is padded on the left
        scores = (torch.randn(padding.shape) + offset * ~padding).requires_grad_()
        values = torch.randn(padding.shape, requires_grad=True)
        leaves, upstream = {"scores": scores, "values": values}, torch.rand(len(lengths)) + 0.5
        wanted = torch.stack(
            [scores[row, real].softmax(0) @ values[row, real] for row, real in enumerate(~padding)]
        )
        reference = gradients(wanted @ upstream, leaves)

        empty = padding.all(dim=1)
        with tensors_kept({**leaves, "padding": padding}):
            pooled = require_tensor(pool(scores, values, padding), wanted.shape)
        if not close(pooled[~empty], wanted[~empty]):
            raise Wrong(
                f"With scores near {offset:g}, and near 0 in the padding, the result has changed for "
                "rows that are not empty. Padding may be at either end of a row."
            )
        require_close(pooled[empty], wanted[empty], "A row that is all padding should give 0.")
        require_clean_backward(pooled, upstream, leaves, reference)
    praise = "Empty rows give 0, the others are unchanged, and `scores` and `values` get the right gradients."
    padding = torch.tensor([[False, False, True], [True, True, True]])
    scores, values = torch.randn(2, 2, 3)
    return with_costs(praise, costs_of_guard(pool, scores - 20, values, padding))


BATCHES = {
    "a good batch": lambda out: out.square().mean(),
    "a batch with a NaN loss": lambda out: (out * torch.nan).mean(),
    "a good batch that follows a bad one": lambda out: (out - 1).square().mean(),
    "a batch with a finite loss and NaN in one gradient": lambda out: out.square().mean(),
    "a batch with a finite loss and infinity in one gradient": lambda out: out.square().mean(),
    "a batch with a finite loss and minus infinity in one gradient": lambda out: out.square().mean(),
    "a good batch that follows three bad ones": lambda out: out.abs().mean(),
    "a good batch with a large gradient": lambda out: 1e12 * (out + 1).square().mean(),
}


def loss_on(batch: str, model: nn.ModuleList, x: Tensor) -> Tensor:
    loss = BATCHES[batch](model[1](model[0](x)))
    if "NaN in" in batch:
        return loss + (0 * model.get_parameter("0.weight")[0, 0]).sqrt()
    if "infinity in" in batch:
        sign, name = (-1, "0.bias") if "minus" in batch else (1, "1.bias")
        entry = model.get_parameter(name)[0]
        return loss + sign * (entry - entry.detach()).sqrt()
    return loss


def adams_state(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    states = optimizer.state_dict()["state"]
    return [value for index in sorted(states) for value in states[index].values()]


@tells_costs()
def check_careful_step(careful_step: Any) -> str:
    model = nn.ModuleList([nn.Linear(3, 4), nn.Linear(4, 2), nn.Linear(1, 1)])  # the last is never used
    twin = copy.deepcopy(model)
    optimizer, twins_optimizer = (torch.optim.Adam(m.parameters(), lr=0.05) for m in (model, twin))
    for batch in BATCHES:
        x = torch.randn(8, 3)
        careful_step(model, optimizer, loss_on(batch, model, x))
        if good := "good" in batch:
            twins_optimizer.zero_grad()
            loss_on(batch, twin, x).backward()
            twins_optimizer.step()
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise Wrong(f"After {batch}, the weights are no longer finite.")
        if not all(map(close, model.parameters(), twin.parameters())):
            raise Wrong(
                f"After {batch}, the weights differ from those of a run that sees only the good batches."
                if good
                else f"The weights moved on {batch}. Adam moves them even when their gradients are zero."
            )
        state, wanted = adams_state(optimizer), adams_state(twins_optimizer)
        if len(state) != len(wanted) or not all(map(close, state, wanted)):
            raise Wrong(
                f"After {batch}, Adam's averages differ from those of a run that takes the usual step on "
                "the good batches only."
            )
    return "It skips all four bad batches, and the weights and Adam match a run that never saw them."


EXERCISES = [
    Exercise(
        name="12-depth-holes",
        kind="mend",
        starter="""
            def depth_loss(predicted, depth):
                measured = depth > 0
                squares = (predicted.log() - depth.log()).square()
                return torch.where(measured, squares, 0).sum() / measured.sum()
        """,
        hints=[
            "What is `depth.log()` in a hole? What is the slope of `square` there?",
            "`measured` is right, since `nan > 0` is false. But it is used after the square.",
            "Index both tensors with `measured` before you compute anything from them.",
        ],
        solution="""
            def depth_loss(predicted, depth):
                measured = depth > 0
                return (predicted[measured].log() - depth[measured].log()).square().mean()
        """,
        reason="In a hole the difference was infinite or NaN, and so was the slope of its square. The zero "
        "from `where` times that slope is NaN. Now no hole reaches the square.",
        checker=check_depth_holes,
    ),
    Exercise(
        name="12-forward-or-backward",
        kind="diagnose",
        starter="""
            trouble = {  # replace each ... with "forward", "backward" or "nowhere"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
                "f": ...,
            }
        """,
        hints=[
            "Work out the value first. `where` and `clamp` replace a bad value; multiplying by 0 does not.",
            "For the gradient, the slope counts and not the value. The slope of `log(u)` is `1 / u`, and "
            "the slope of `exp` is its own result.",
        ],
        solution="""
            trouble = {
                "a": "backward",
                "b": "forward",
                "c": "nowhere",
                "d": "backward",
                "e": "nowhere",
                "f": "backward",
            }
        """,
        reason="`a` has an infinite slope at 0. `b` multiplies minus infinity by zero in forward. `c` masks "
        "first. In `d` and `f` a zero meets an infinite slope. `e` masks late and is lucky: the log of -1 is "
        "NaN, but its slope is finite.",
        checker=check_trouble,
        choices=TROUBLES,
    ),
    Exercise(
        name="12-empty-sequence",
        kind="transfer",
        starter="""
            def pool(scores, values, padding):
                attention = scores.masked_fill(padding, -torch.inf).softmax(dim=1)
                return (attention * values).sum(dim=1).nan_to_num()
        """,
        hints=[
            "What is `attention` in an empty row? The gradient of `values` is multiplied by it.",
            "`padding.all(dim=1)` finds the empty rows. Give the softmax something finite there, and zero "
            "their result afterwards.",
        ],
        solution="""
            def pool(scores, values, padding):
                empty = padding.all(dim=1, keepdim=True)
                attention = scores.masked_fill(padding & ~empty, -torch.inf).softmax(dim=1)
                return (attention.masked_fill(empty, 0) * values).sum(dim=1)
        """,
        reason="`nan_to_num` cleaned the result, but the product had kept the NaN attention for backward. "
        "Now the softmax never sees a row of minus infinities, and the second mask discards what it gives.",
        checker=check_empty_sequence,
    ),
    Exercise(
        name="12-careful-step",
        kind="transfer",
        starter="""
            def careful_step(model, optimizer, loss):
                optimizer.zero_grad()
                loss.backward()
                if not loss.isnan():
                    optimizer.step()
        """,
        hints=[
            "Can the loss be finite while a gradient is not? Does `isnan` see infinity?",
            "Test `p.grad.isfinite().all()` for each weight whose `.grad` is not `None`.",
        ],
        solution="""
            def careful_step(model, optimizer, loss):
                optimizer.zero_grad()
                loss.backward()
                if all(p.grad is None or p.grad.isfinite().all() for p in model.parameters()):
                    optimizer.step()
        """,
        reason="The optimizer applies the gradients, so they are what you must check. Zeroing the bad ones "
        "is not the same as skipping: Adam would still move the weights, and update its averages.",
        checker=check_careful_step,
    ),
]
