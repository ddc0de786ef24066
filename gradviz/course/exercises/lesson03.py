"""Lesson 03: cuts, recording that is off, and weights that are frozen."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..running import run_source
from . import Exercise
from .arguments_kept import flags_kept, training_mode_kept
from .checks import Wrong, close, gradients, require_choices, require_close, require_gradients, require_tensor
from .costs import tells_costs


def two_layers(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, outputs))


def in_a_loop(check_step: Callable[[], None], model: nn.Module) -> None:
    """Check three steps, and change the model's weights in between, as training does."""
    for step in range(3):
        try:
            check_step()
        except Wrong as wrong:
            if not step:
                raise
            feedback = f"The first call is right, but not call {step + 1}, on new data and weights. {wrong}"
            raise Wrong(feedback, wrong.graph, wrong.names) from None
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(0.1 * torch.randn_like(weight))


def loss_from(answer: Any, arguments: tuple[Any, ...], leaves: Mapping[str, Tensor]) -> Tensor:
    """Call a loss function, which should leave backward to its caller."""
    for leaf in leaves.values():
        leaf.grad = None
    loss = answer(*arguments)
    if isinstance(loss, Tensor) and loss.dim() and loss.numel() == 1:  # backward takes any one number
        loss = loss.squeeze()
    require_tensor(loss, (), "The loss")
    if any(leaf.grad is not None for leaf in leaves.values()):
        raise Wrong("It writes to `.grad` itself. Only return the loss: the caller runs backward.")
    return loss


@tells_costs()
def check_penalized_loss(penalized_loss: Any) -> str:
    model = two_layers(4, 2)
    weights = dict(model.named_parameters(prefix="model"))

    def check_step() -> None:
        x, y = torch.randn(8, 4, requires_grad=True), torch.randn(8, 2)
        leaves = {**weights, "x": x}
        wanted = F.mse_loss(model(x), y) + 0.1 * sum(weight.square().sum() for weight in weights.values())
        reference = gradients(wanted, leaves)
        error_alone = gradients(F.mse_loss(model(x), y), weights)

        loss = loss_from(penalized_loss, (model, x, y), leaves)
        require_close(
            loss, wanted, "Its value has changed. It should still be the error plus 0.1 times the penalty."
        )
        try:
            require_gradients(loss, leaves, reference)
        except Wrong:
            pairs = [(weight.grad, error_alone[name]) for name, weight in weights.items()]
            if all(found is not None and alone is not None and close(found, alone) for found, alone in pairs):
                feedback = "It runs and its value is right, but the gradient is that of the error alone. "
                raise Wrong(f"{feedback}The penalty is still cut off.", loss, leaves) from None
            raise

    with training_mode_kept(model, "model"):
        in_a_loop(check_step, model)
    # Setting a flag shows only where it was off: on plain data, and on a frozen layer.
    data = {"x": torch.randn(8, 4), "y": torch.randn(8, 2)}
    model[0].requires_grad_(False)
    with flags_kept({"model": model, **data}):
        penalized_loss(model, *data.values())
    return "Over three steps the value is unchanged, the weights get both terms' gradient, and `x` its own."


ARRIVALS = ("gradient", "zeros", "nothing")
LAYERS = "abcdef"
PROGRAM = """
b.eval()
c.requires_grad_(False)
first = c(b(a(x).detach()))
second = (10 * d(x)).round()
with torch.no_grad():
    third = e(x)
third.requires_grad_()
fourth = f(x).clone().double()
(first + second + third + fourth).sum().backward()
"""


def arrival(gradient: Tensor | None) -> str:
    return "nothing" if gradient is None else "gradient" if gradient.any() else "zeros"


def check_arrivals(answer: Any) -> str:
    arrivals = require_choices(answer, LAYERS, ARRIVALS)
    layers = {name: nn.Linear(4, 4) for name in LAYERS}
    run_source(PROGRAM, {"torch": torch, "x": torch.randn(8, 4), **layers})
    wrong = [name for name, layer in layers.items() if arrivals[name] != arrival(layer.weight.grad)]
    if wrong:
        raise Wrong(
            f"{len(LAYERS) - len(wrong)} of {len(LAYERS)} are right. Look again at `{wrong[0]}`: does its "
            "weight need a gradient? Is every step from there to the sum recorded, and has each a slope?"
        )
    return "All six match what PyTorch left in `.grad`."


@tells_costs()
def check_soft_dice(dice_loss: Any) -> str:
    # The images are large, so that the customary smoothing term makes no difference.
    for shape, covered, skill in [((128, 128), 0.5, 1.0), ((160, 192), 0.25, 0.5)]:
        mask = (torch.rand(shape) < covered).float()
        # On scores that ignore the mask, a hard and a soft count would come out nearly the same.
        scores = (2 * torch.randn(shape) + skill * (2 * mask - 1)).requires_grad_()
        check_dice_of_image(dice_loss, scores, mask)
    return "On both images it is the Dice loss of the probabilities, and `scores` gets its gradient."


def check_dice_of_image(dice_loss: Any, scores: Tensor, mask: Tensor) -> None:
    leaves = {"scores": scores}
    probability = scores.sigmoid()
    wanted = 1 - 2 * (probability * mask).sum() / (probability.sum() + mask.sum())
    reference = gradients(wanted, leaves)

    loss = loss_from(dice_loss, (scores, mask), leaves)
    try:
        require_gradients(loss, leaves, reference)
    except Wrong:
        if scores.grad is None:
            raise
        if not scores.grad.any():
            feedback = "It runs, but the gradient of `scores` is all zeros: the loss has no slope to follow."
        else:
            feedback = "A gradient arrives, but not that of this formula with each pixel's probability."
        raise Wrong(feedback, loss, leaves) from None
    require_close(
        loss, wanted, "The gradient is right, but the value should be 1 minus the probabilities' Dice score."
    )


@tells_costs()
def check_frozen_judge(perceptual_loss: Any) -> str:
    # Without the last tanh the last bias would cancel, and its gradient would go unnoticed.
    painter, judge = nn.Linear(3, 6), two_layers(6, 4).append(nn.Tanh())
    painter.bias.requires_grad_(False)  # so that unfreezing the painter shows
    of_judge = dict(judge.named_parameters(prefix="judge"))

    def check_step() -> None:
        sketch, photo = torch.randn(8, 3, requires_grad=True), torch.randn(8, 6)
        learners = {"painter.weight": painter.weight, "sketch": sketch}
        leaves = learners | of_judge
        wanted = F.mse_loss(judge(painter(sketch)), judge(photo))
        reference = gradients(wanted, learners) | dict.fromkeys(of_judge)

        with flags_kept({"painter": painter}), training_mode_kept(painter, "painter"):
            loss = loss_from(perceptual_loss, (painter, judge, sketch, photo), leaves)
        require_gradients(loss, leaves, reference)
        if any(weight.grad is not None for weight in of_judge.values()):
            raise Wrong(
                "The judge gets a gradient of zeros, and should get none: weight decay would move it."
            )
        require_close(loss, wanted, "The gradients are right, but the value of the loss has changed.")

    in_a_loop(check_step, painter)
    return "Over three steps the gradient passes through the judge to the painter, and the judge gets none."


EXERCISES = [
    Exercise(
        name="03-penalized-loss",
        kind="mend",
        starter="""
            def penalized_loss(model, x, y):
                error = F.mse_loss(model(x), y)
                penalty = sum(p.square().sum().item() for p in model.parameters())
                return torch.tensor([error, 0.1 * penalty]).sum()
        """,
        hints=[
            "Which of `error`, `penalty` and the result have a `grad_fn`? Which is not even a tensor?",
            "There are two cuts. Mend only the last line, and the error goes while the penalty does nothing.",
            "Python's `sum` and `+` work on tensors, and are recorded. You need neither `.item()` nor "
            "`torch.tensor`.",
        ],
        solution="""
            def penalized_loss(model, x, y):
                error = F.mse_loss(model(x), y)
                penalty = sum(p.square().sum() for p in model.parameters())
                return error + 0.1 * penalty
        """,
        reason="`torch.tensor` cut both terms off, which raised the error. `.item()` cut the penalty off a "
        "second time, and alone would have raised nothing: a constant changes a loss, but not its gradient.",
        checker=check_penalized_loss,
    ),
    Exercise(
        name="03-what-arrives",
        kind="diagnose",
        starter="""
            arrivals = {  # replace each ... with "gradient", "zeros" or "nothing"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
                "f": ...,
            }
        """,
        hints=[
            "Start at the sum and walk back towards each layer. A cut starves what comes before it, and not "
            "what comes after.",
            "Two of the six get a useful gradient. Neither `eval()` nor a frozen layer is a cut, and "
            "`requires_grad_()` repairs none.",
        ],
        solution="""
            arrivals = {
                "a": "nothing",
                "b": "gradient",
                "c": "nothing",
                "d": "zeros",
                "e": "nothing",
                "f": "gradient",
            }
        """,
        reason="`a` lies before a `detach`. `b` lies after it, `eval()` does not stop recording, and the "
        "gradient passes through the frozen `c`, which keeps none. `round` is recorded but flat. `e` ran "
        "unrecorded, and the flag only makes `third` a new leaf. A clone and a cast keep the graph.",
        checker=check_arrivals,
        choices=ARRIVALS,
    ),
    Exercise(
        name="03-soft-dice",
        kind="transfer",
        starter="""
            def dice_loss(scores, mask):
                predicted = (scores.sigmoid() > 0.5).float()
                overlap = (predicted * mask).sum()
                return 1 - 2 * overlap / (predicted.sum() + mask.sum())
        """,
        hints=[
            "Take the first line apart. Which is the last piece that has a `grad_fn`?",
            "No way of writing a hard choice has a useful gradient: `round` gives only zeros.",
            "The formula works just as well if `predicted` holds numbers between 0 and 1.",
        ],
        solution="""
            def dice_loss(scores, mask):
                predicted = scores.sigmoid()
                overlap = (predicted * mask).sum()
                return 1 - 2 * overlap / (predicted.sum() + mask.sum())
        """,
        reason="The comparison gave booleans, which have no graph. The probability moves a little when the "
        "score does, so it has a gradient. Train with this, and keep the threshold for the score you report.",
        checker=check_soft_dice,
    ),
    Exercise(
        name="03-frozen-judge",
        kind="transfer",
        starter="""
            def perceptual_loss(painter, judge, sketch, photo):
                painting = painter(sketch)
                with torch.no_grad():
                    found = judge(painting)
                    wanted = judge(photo)
                return F.mse_loss(found, wanted)
        """,
        hints=[
            "The only way from the loss to the painter leads through the judge. Must that be recorded?",
            "`no_grad` stops a gradient from passing through. You want it to pass, and only not to stay. "
            "See cause 3.",
            "Freeze the judge with `judge.requires_grad_(False)`, and judge the painting with recording on.",
        ],
        solution="""
            def perceptual_loss(painter, judge, sketch, photo):
                judge.requires_grad_(False)
                painting = painter(sketch)
                return F.mse_loss(judge(painting), judge(photo))
        """,
        reason="`no_grad` cuts everything that runs inside it. Freezing only keeps a gradient from being "
        "stored in those weights: the judge's operations are still recorded, since their input needs one.",
        checker=check_frozen_judge,
    ),
]
