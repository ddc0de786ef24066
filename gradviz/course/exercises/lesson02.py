"""Lesson 02: leaves, and the tensors that are computed from them."""

from inspect import getattr_static
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import gradviz

from ..running import run_source
from . import Exercise
from .checks import (
    Wrong,
    close,
    count_nodes,
    gradients,
    require_choices,
    require_close,
    require_gradients,
    require_several,
    require_tensor,
)
from .costs import needless_create_graph, tells_costs


class DataMoves(TorchFunctionMode):
    """Notes `w.data = w.data.to(device)`, which moves a leaf to a GPU but which "meta" would refuse."""

    def __init__(self) -> None:
        super().__init__()
        self.moved: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == getattr_static(Tensor, "data").__set__ and args[1].is_meta and not args[0].is_meta:
            return self.moved.append(args[0])
        return func(*args, **(kwargs or {}))


def require_leaves(make_weights: Any, rows: int, columns: int, device: str) -> dict[str, Tensor]:
    with DataMoves() as moves:
        weight, bias = require_several(make_weights(rows, columns, torch.device(device)), "weight", "bias")
    weights = {
        "weight": require_tensor(weight, (rows, columns), "`weight`"),
        "bias": require_tensor(bias, (columns,), "`bias`"),
    }
    when = "" if device == "cpu" else f"With `{device}` as the device, standing in for a GPU, "
    for name, tensor in weights.items():
        if tensor.device.type != device and not any(tensor is moved for moved in moves.moved):
            raise Wrong(f"{when}`{name}` stays on the CPU. It has to end up on `device`.")
        if not tensor.is_leaf:
            fate = (
                "and `retain_grad()` only hides that" if tensor.retains_grad else "so an optimizer refuses it"
            )
            raise Wrong(f"{when}`{name}` is not a leaf, {fate}.", tensor, {name: tensor})
        if not tensor.requires_grad:
            feedback = f"An optimizer would take `{name}`, but it needs no gradient, so it would never move."
            raise Wrong(feedback, tensor, {name: tensor})
    return weights


def try_weights(weights: dict[str, Tensor]) -> None:
    weight, bias = weights.values()
    # Of 1600 or more normal values, some lie beyond two deviations. Uniform ones never do.
    is_normal = 0.085 < weight.std() < 0.115 and weight.mean().abs() < 0.02 and weight.abs().max() > 0.21
    if not is_normal or bias.any():
        raise Wrong(
            "Both are leaves, but `weight` should still start at 0.1 times `randn`, and `bias` at zero."
        )
    x = torch.randn(8, len(weight), dtype=weight.dtype)
    reference = {"weight": x.sum(0)[:, None].expand_as(weight), "bias": torch.full_like(bias, 8.0)}
    require_gradients((x @ weight + bias).sum(), weights, reference)


@tells_costs()
def check_make_weights(make_weights: Any) -> str:
    rows, columns = torch.randint(40, 60, (2,)).tolist()
    first = require_leaves(make_weights, rows, columns, "cpu")
    # "meta" is a real second device on every machine. Unlike "cpu:0" it does not copy what is already there.
    require_leaves(make_weights, rows + 1, rows + 2, "meta")
    try_weights(first)
    second = require_leaves(make_weights, rows, columns, "cpu")
    if any(first[name].data_ptr() == second[name].data_ptr() for name in first):
        raise Wrong("Two calls return the same tensor, so two layers would share it. Make new ones.")
    try_weights(second)
    if torch.equal(first["weight"], second["weight"]):
        raise Wrong("Two calls give `weight` the same numbers. Each should draw its own, and set no seed.")
    return "Both are leaves on the device, start where they should, and get the right gradient."


FATES = ("trains", "refused", "stuck")
SUSPECTS = ("table", "kernel", "gain", "offset", "base", "shift")
PROGRAM = """
table = torch.randn(3, requires_grad=True)
kernel = table.view(3, 1)
gain = torch.ones(3).double()
offset = torch.zeros(3, requires_grad=True).float()
base = torch.ones(3, requires_grad=True)
shift = nn.Parameter(0.1 * base)
loss = (kernel * gain + offset + shift).sum()
"""


def fate_of(name: str) -> str:
    variables = run_source(PROGRAM, {"torch": torch, "nn": nn})
    before = variables[name].detach().clone()
    try:
        optimizer = torch.optim.SGD([variables[name]], lr=1.0)
    except ValueError:
        return "refused"
    variables["loss"].backward()
    optimizer.step()
    return "stuck" if torch.equal(variables[name], before) else "trains"


def check_fates(answer: Any) -> str:
    fates = require_choices(answer, SUSPECTS, FATES)
    wrong = [name for name in SUSPECTS if fates[name] != fate_of(name)]
    if wrong:
        raise Wrong(
            f"{len(SUSPECTS) - len(wrong)} of {len(SUSPECTS)} are right. Look again at `{wrong[0]}`: "
            "is it a leaf? If so, does it need a gradient, and does an unbroken path lead from it to `loss`?"
        )
    return "All six match what PyTorch did when each was given to an optimizer."


def try_descend(descend: Any, start: Tensor, steps: int, lr: float) -> Tensor:
    lowest = start + torch.where(torch.rand(6) < 0.5, -1, 1) * (2 + torch.rand(6))
    sizes, visited = [], []

    def energy_of(point: Tensor) -> Tensor:
        return (point - lowest).square().sum() + point.sin().sum()

    def watched_energy(point: Tensor) -> Tensor:
        sizes.append(count_nodes(point))
        visited.append(point)
        return energy_of(point)

    path = [start.clone()]
    for _ in range(steps):
        point = path[-1].clone().requires_grad_()
        (slope,) = torch.autograd.grad(energy_of(point), point)
        path.append(path[-1] - lr * slope)

    try:
        end = require_tensor(descend(watched_energy, start, steps, lr), (6,))
    except RuntimeError as error:
        if len(visited) < 2 or visited[-1].requires_grad or "does not require grad" not in str(error):
            raise
        raise Wrong(
            "After the update, `point` is a new tensor that needs no gradient, so the next backward fails. "
            "Change the old one in place, or call `.requires_grad_()` on the new one."
        ) from None
    if not torch.is_grad_enabled():
        raise Wrong(
            "It leaves recording off for all the code that runs after it. Use `with torch.no_grad():`."
        )
    if start.requires_grad or not torch.equal(start, path[0]):
        raise Wrong("It changes the caller's `start`: its values, or its `requires_grad`. Work on a copy.")
    if close(end, path[0]) or close(end, path[1]):
        raise Wrong("It runs, but the point stops moving after one step at most.", end, {"point": end})
    if len(sizes) > 2 and sizes[-1] > sizes[1]:
        feedback = "It runs, but each `point` is computed from the last, so the graph grows with every step."
        points = {f"point {step}": point for step, point in enumerate(visited[:4], 1)}
        raise Wrong(feedback, gradviz.draw(visited[:4][-1], points))
    if close(end, path[-2]):
        raise Wrong(f"It runs, but it returns the point after {steps - 1} steps, not {steps}.")
    feedback = (
        "It runs, but it ends at the wrong point. Does it take `steps` steps of size `lr`? "
        "Does each step use its own gradient, and only that?"
    )
    require_close(end, path[-1], feedback)
    return end


@tells_costs(needless_create_graph)
def check_descend(descend: Any) -> str:
    start, steps = torch.randn(6), int(torch.randint(6, 9, ()))
    short = try_descend(descend, start, 3, 0.1)
    long = try_descend(descend, start, steps, 0.03 + 0.03 * torch.rand(()).item())
    if count_nodes(long) > count_nodes(short):
        feedback = "It runs, but the updates are recorded, so the graph grows with every step."
        raise Wrong(feedback, short, {"point": short})
    return f"After 3 steps and after {steps} it is where descent should be, and the graph does not grow."


def train_gains(layer: nn.Module, target: Tensor, steps: int) -> Tensor:
    """Train until the gains are at `target` or one is no longer positive, and return them."""
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1, betas=(0.5, 0.9))
    for _ in range(steps):
        gain = layer(torch.ones_like(target))
        if close(gain, target, 0.08) or (gain <= 0).any():
            return gain
        optimizer.zero_grad()
        (gain - target).square().sum().backward()
        optimizer.step()
    return layer(torch.ones_like(target))


def require_scaling(layer: nn.Module, size: int) -> None:
    """The layer multiplies by its gains, on the way forward and on the way back."""
    gain = layer(torch.ones(size)).detach()
    x = (torch.linspace(-3, 3, size) + 0.5 * torch.rand(size)).requires_grad_()
    output, arriving = layer(x), torch.randn(size)
    require_close(output, gain * x, "It trains, but its output is not each input times that input's gain.")
    (passed_on,) = torch.autograd.grad((output * arriving).sum(), x, allow_unused=True)
    if passed_on is None or not close(passed_on, gain * arriving):
        fault = "no gradient" if passed_on is None else "the wrong gradient"
        feedback = f"It trains, but it passes {fault} back to `x`, which the layers before it learn from."
        raise Wrong(feedback, output, {"x": x, "output": output, **dict(layer.named_parameters())})
    batch = torch.randn(size, size)
    require_close(layer(batch), gain * batch, "It is right for one example, but not for each row of a batch.")


def require_range(layer: nn.Module, size: int) -> None:
    """The gains have no floor and no ceiling. Rprop's steps grow and shrink to suit a target of any size."""
    target = torch.tensor([0.003, 300.0]).repeat(size)[:size]
    optimizer = torch.optim.Rprop(layer.parameters(), lr=0.1)
    for _ in range(120):
        gain = layer(torch.ones(size))
        miss = (gain.detach() / target - 1).abs()
        if miss.max() < 0.2:
            return
        optimizer.zero_grad()
        (gain - target).abs().sum().backward()
        optimizer.step()
    worst = miss.argmax()
    raise Wrong(
        f"It trains, but a gain that should learn {target[worst].item():g} ends at {gain[worst].item():.3g}. "
        "Each must be able to learn any positive value."
    )


def check_positive_gain(layer_class: Any) -> str:
    size = int(torch.randint(4, 7, ()))
    layer, x = layer_class(size), torch.randn(size)
    if not isinstance(layer, nn.Module):
        raise Wrong("Your answer should be an `nn.Module` class.")
    output = require_tensor(layer(given := x.clone()), (size,), "The layer's output")
    if not list(layer.parameters()):
        raise Wrong(
            "`parameters()` is empty, so an optimizer has nothing to train.", output, {"output": output}
        )
    if given.requires_grad or not torch.equal(given, x):
        raise Wrong("It changes the caller's `x` in place. Return a new tensor.")
    require_close(output, x, "Every gain should start at 1, so that a new layer returns `x` unchanged.")
    if not output.requires_grad or all(grad is None for grad in gradients(output.sum(), layer).values()):
        raise Wrong("It runs, but no gradient reaches the layer's parameters.", output, layer)

    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.1 + 0.1 * torch.rand_like(parameter))
    if close(layer(torch.ones(size)), torch.ones(size)):
        raise Wrong("The output does not follow when the parameters change. When are the gains computed?")

    target = torch.linspace(0.3, 3, size)[torch.randperm(size)]
    gain = train_gains(layer, target, 120)
    if (gain == gain[0]).all():
        raise Wrong("It runs, but all the inputs share one gain. Each needs its own.", gain, layer)
    if (gain > 0).all():
        feedback = "It runs, but training does not bring the gains to targets between 0.3 and 3."
        require_close(gain, target, feedback, gain, layer, 0.08)
        require_scaling(layer, size)
        gain = train_gains(layer, -target, 50)
    if not (gain > 0).all():
        feedback = f"It trains, but nothing keeps the gains positive: one went to {gain.min().item():.2g}."
        raise Wrong(feedback, gain, {"output": gain, **dict(layer.named_parameters())})

    gain = train_gains(layer, target, 120)
    feedback = (
        "The gains stay positive, but once pushed towards zero they do not train back up. "
        "Where a function is flat, as `clamp` is below its floor, no gradient passes."
    )
    require_close(gain, target, feedback, gain, layer, 0.08)
    require_close(layer_class(size)(x), x, "A second layer does not start at 1: it shares the first's gains.")
    require_range(layer_class(size), size)
    return "The gains start at 1, train, stay positive when pushed down, recover, and pass gradients back."


EXERCISES = [
    Exercise(
        name="02-make-weights",
        kind="mend",
        starter="""
            def make_weights(rows, columns, device):
                weight = 0.1 * torch.randn(rows, columns, device=device, requires_grad=True)
                bias = torch.zeros(columns, requires_grad=True).to(device)
                return weight, bias
        """,
        hints=[
            "On each line, find where the tensor starts to need a gradient. What is done to it after that?",
            "Multiplying by 0.1 is recorded just as a move is. Both lines are at fault.",
            "Build the finished values first, on the device. Then call `.requires_grad_()` on the result.",
        ],
        solution="""
            def make_weights(rows, columns, device):
                weight = (0.1 * torch.randn(rows, columns, device=device)).requires_grad_()
                bias = torch.zeros(columns, device=device, requires_grad=True)
                return weight, bias
        """,
        reason="Scaling and moving happen while nothing needs a gradient, so autograd records neither. "
        "The tensors that you return are the first in their graph: leaves.",
        checker=check_make_weights,
    ),
    Exercise(
        name="02-who-trains",
        kind="diagnose",
        starter="""
            fates = {  # replace each ... with "trains", "refused" or "stuck"
                "table": ...,
                "kernel": ...,
                "gain": ...,
                "offset": ...,
                "base": ...,
                "shift": ...,
            }
        """,
        hints=[
            "Here an optimizer asks one thing only: is this a leaf? Just one of the six is not. Remember "
            "what a move or a cast returns when it has nothing to do.",
            "A leaf trains if it needs a gradient and backward can reach it. In the widget, put "
            "`nn.Parameter` after `requires_grad` and a cast: is the first leaf still in the graph?",
            "Copy the program into a new cell, and end it with `gradviz.draw(loss)`.",
        ],
        solution="""
            fates = {
                "table": "trains",
                "kernel": "refused",
                "gain": "stuck",
                "offset": "trains",
                "base": "stuck",
                "shift": "trains",
            }
        """,
        reason="`kernel` is computed from `table`, so it is refused, and the gradient passes through it to "
        "`table`. `gain` needs no gradient. `offset` is float32 already, so `.float()` returns the leaf "
        "itself. `nn.Parameter` starts a new leaf: the gradient stops at `shift`, and never reaches `base`.",
        checker=check_fates,
        choices=FATES,
    ),
    Exercise(
        name="02-descend",
        kind="transfer",
        starter="""
            def descend(energy, start, steps, lr):
                point = start.clone().requires_grad_()
                for _ in range(steps):
                    energy(point).backward()
                    point = point - lr * point.grad
                return point
        """,
        hints=[
            "The first step works. Is the `point` of the second step a leaf?",
            "The update is no part of the energy, so autograd should not record it.",
            "Change the leaf in place (`point -= ...`) inside `with torch.no_grad():`. The leaf then "
            "keeps its `.grad`, and the next backward adds to it, unless you set it to `None`.",
        ],
        solution="""
            def descend(energy, start, steps, lr):
                point = start.clone().requires_grad_()
                for _ in range(steps):
                    energy(point).backward()
                    with torch.no_grad():
                        point -= lr * point.grad
                    point.grad = None
                return point
        """,
        reason="`point - ...` made a new, computed tensor and gave it the leaf's name. An update in place "
        "under `no_grad` keeps the one leaf, and is what `optimizer.step()` does. Clearing `.grad` is what "
        "`zero_grad()` does.",
        checker=check_descend,
    ),
    Exercise(
        name="02-positive-gain",
        kind="transfer",
        starter="""
            class PositiveGain(nn.Module):
                def __init__(self, size):
                    super().__init__()
                    self.gain = nn.Parameter(torch.zeros(size)).exp()

                def forward(self, x):
                    return self.gain * x
        """,
        hints=[
            "Which tensor is the `nn.Parameter`, and which one does `self.gain` hold?",
            "`exp` keeps the gain positive only if it is applied after every update, not once at the start.",
            "Store the leaf, which is the logarithm of the gain. Compute the gain from it in `forward`.",
        ],
        solution="""
            class PositiveGain(nn.Module):
                def __init__(self, size):
                    super().__init__()
                    self.log_gain = nn.Parameter(torch.zeros(size))

                def forward(self, x):
                    return self.log_gain.exp() * x
        """,
        reason="The module keeps the leaf, which may take any value. The positive gain is a non-leaf, and "
        "so is computed afresh from the leaf in each forward pass.",
        checker=check_positive_gain,
    ),
]
