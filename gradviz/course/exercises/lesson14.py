"""Lesson 14: a Function's backward, a backward that is never called, and hooks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..running import run_source
from . import Exercise
from .arguments_kept import flags_kept
from .checks import (
    Wrong,
    close,
    gradients,
    require_choices,
    require_close,
    require_several,
    require_stored_gradients,
    require_tensor,
)
from .costs import needless_create_graph, tells_costs
from .tensors_kept import tensors_kept


def backward_from(results: list[Tensor], arriving: list[Tensor]) -> None:
    """Send a gradient back from each result, and see that the learner's backward leaves it as it was."""
    if not all(result.requires_grad for result in results):
        raise Wrong("The result has no `grad_fn`, so no gradient can pass back through it.")
    handed = [grad.clone() for grad in arriving]
    torch.autograd.backward(results, handed)
    if not all(map(torch.equal, handed, arriving)):
        raise Wrong("It changes the incoming gradient in place. Other nodes may share that tensor.")


def check_leaky(leaky: Any) -> str:
    if not (isinstance(leaky, type) and issubclass(leaky, torch.autograd.Function)):
        raise Wrong("`Leaky` should still be a subclass of `torch.autograd.Function`.")
    check_leaky_calls(leaky, (6, 4), [1.7])
    check_leaky_calls(leaky, (5, 5), [-0.6])
    check_leaky_calls(leaky, (6, 4), [2.5], learning=("slope",))
    check_leaky_calls(leaky, (6, 4), [2.5], learning=("x",))
    try:
        check_leaky_calls(leaky, (6, 4), [1.3, 0.4])
    except Wrong as wrong:
        raise Wrong(f"One call is right, but not two calls before one backward. {wrong}") from None
    return "`x` and `slope` get their true gradients, for several shapes and gains, and in two calls at once."


def check_leaky_calls(
    leaky: Any, shape: tuple[int, int], gains: list[float], learning: tuple[str, ...] = ("x", "slope")
) -> None:
    # Each feature has both signs, so that every entry of `slope` matters.
    signs = torch.tensor([1.0, -1.0]).repeat(shape[0])[: shape[0], None]
    leaves = {"x": signs * (0.1 + torch.rand(shape)), "slope": torch.randn(shape[1])}
    for name in learning:
        leaves[name].requires_grad_()
    x, slope = leaves.values()
    calls = [(x if index == 0 else -x, gain) for index, gain in enumerate(gains)]
    arriving = [torch.randn(shape) for _ in calls]
    wanted = [gain * (given.relu() - slope * (-given).relu()) for given, gain in calls]
    reference = gradients((torch.stack(wanted) * torch.stack(arriving)).sum(), leaves)

    results = [leaky.apply(x if index == 0 else -x, slope, gain) for index, gain in enumerate(gains)]
    for result, value in zip(results, wanted, strict=True):
        require_close(result, value, "The result of `forward` has changed. It was right as given.")
    with tensors_kept(leaves):
        backward_from(results, arriving)
    require_stored_gradients(leaves, reference)


OUTCOMES = ("count error", "shape error", "wrong", "right")
RETURNED = {
    "a": "for_u, for_v",
    "b": "for_v, for_u, None",
    "c": "for_u, for_v.sum(0), None",
    "d": "for_u, for_v, None",
    "e": "for_u, None, None",
    "f": "scale * v, scale * u, None",
}
PRODUCT = """
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u, v, scale):
        ctx.save_for_backward(u, v)
        ctx.scale = scale
        return scale * u * v

    @staticmethod
    def backward(ctx, grad):
        (u, v), scale = ctx.saved_tensors, ctx.scale
        for_u, for_v = grad * scale * v, grad * scale * u
        return {}
"""


def outcome_of(returned: str) -> str:
    product = run_source(PRODUCT.format(returned), {"torch": torch})["Product"]
    u, v = (torch.randn(4, 3, requires_grad=True) for _ in range(2))
    arriving = torch.randn(4, 3)
    try:
        product.apply(u, v, 2.0).backward(arriving)
    except RuntimeError as error:
        return "count error" if "number of gradients" in str(error) else "shape error"
    pairs = [(u.grad, 2 * arriving * v), (v.grad, 2 * arriving * u)]
    return "right" if all(found is not None and close(found, true) for found, true in pairs) else "wrong"


def check_return_lines(answer: Any) -> str:
    outcomes = require_choices(answer, RETURNED, OUTCOMES)
    wrong = [name for name, returned in RETURNED.items() if outcomes[name] != outcome_of(returned)]
    if wrong:
        raise Wrong(
            f"{len(RETURNED) - len(wrong)} of {len(RETURNED)} are right. Look again at `{wrong[0]}`: "
            "count its values, then compare each one's shape with its argument's, and then read the formulas."
        )
    return "All six match what PyTorch did."


def check_reverse(reverse: Any) -> str:
    if not (isinstance(reverse, type) and issubclass(reverse, nn.Module)):
        raise Wrong("`Reverse` should still be a subclass of `nn.Module`.")
    layer: Any = reverse(0.7)
    check_reversal([(layer, 0.7)], (6, 4))
    for strength, shape in [(1.5, (2, 3, 5)), (0.0, (4,))]:
        layer.strength = strength
        try:
            check_reversal([(layer, strength)], shape)
        except Wrong as wrong:
            raise Wrong(f"The first step is right, but not one with `strength` {strength}. {wrong}") from None
    try:
        check_reversal([(reverse(0.3), 0.3), (reverse(2.0), 2.0)], (6, 4))
    except Wrong as wrong:
        raise Wrong(f"One layer is right, but not two of different strengths. {wrong}") from None
    check_reversal_beside_other_use(reverse(0.5), 0.5)
    with torch.no_grad():
        x = torch.randn(6, 4)
        require_close(layer(x.clone()), x, "Under `no_grad`, as in validation, it changes the values.")
    return "The values pass unchanged, and only the gradient through the layer is multiplied by `-strength`."


def check_reversal_beside_other_use(layer: nn.Module, strength: float) -> None:
    x, through, beside = torch.randn(6, 4, requires_grad=True), torch.randn(6, 4), torch.randn(6, 4)
    features = x.clone()
    (gradient,) = torch.autograd.grad((layer(features) * through + features * beside).sum(), x)
    feedback = "When its input also feeds another branch, it changes the gradient from that branch too."
    require_close(gradient, beside - strength * through, feedback)


def check_reversal(layers: list[tuple[nn.Module, float]], shape: tuple[int, ...]) -> None:
    leaves = [torch.randn(shape, requires_grad=True) for _ in layers]
    arriving = [torch.randn(shape) for _ in layers]
    results = [layer(x.clone()) for (layer, _), x in zip(layers, leaves, strict=True)]
    for result, x in zip(results, leaves, strict=True):
        require_close(result, x, "It changes the values. Only the gradient should be reversed.")
    backward_from(results, arriving)
    for (_, strength), x, grad in zip(layers, leaves, arriving, strict=True):
        if x.grad is not None and close(x.grad, grad):
            raise Wrong("The gradient comes back unchanged: nothing has reversed it.")
        require_stored_gradients({"x": x}, {"x": -strength * grad})


class Residual(nn.Module):
    """It changes the output of `layer` in place, with no `inplace` flag to switch off."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.stem, self.layer, self.head = nn.Linear(3, 8), layer, nn.Linear(8, 2)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.stem(x)
        out = self.layer(skip)
        out += skip
        return self.head(out.relu_()).tanh()

    def probed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skip = self.stem(x)
        out = self.layer(skip)
        return out, torch.autograd.grad(self.head((out + skip).relu()).tanh().sum(), out)[0]


@contextmanager
def hooks_kept(model: nn.Module) -> Iterator[None]:
    """The block must leave the model's hooks, the global ones and each `forward` as it found them."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    tables = [getattr(module, kind) for module in model.modules() for kind in kinds]
    tables += [getattr(nn.modules.module, f"_global{kind}") for kind in kinds]
    before = {key for table in tables for key in table}
    forwards = [module.forward for module in model.modules()]
    try:
        yield
    finally:
        after = {key for table in tables for key in table}
        for table in tables:  # a global hook would outlive the check
            for key in table.keys() - before:
                del table[key]
    if after - before:
        raise Wrong("The results are right, but a hook is still on the model, and will run at every step.")
    if before - after:
        raise Wrong("It also removes a hook that was there before. Remove only yours, through its handle.")
    if forwards != [module.forward for module in model.modules()]:
        raise Wrong("The results are right, but a layer's `forward` is still replaced by yours.")


@tells_costs(needless_create_graph)
def check_probe(probe: Any) -> str:
    plain, ending_in_view = nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.Unflatten(1, (8,)))
    model = Residual(plain)
    plain.register_forward_hook(lambda layer, inputs, output: None)  # someone else's
    for _ in range(2):
        with hooks_kept(model), flags_kept({"model": model}):
            check_one_probe(probe, model)
    model = Residual(ending_in_view)
    try:
        with hooks_kept(model):
            check_one_probe(probe, model)
    except (Wrong, KeyError, IndexError, NameError, AttributeError) as fault:
        detail = str(fault) if isinstance(fault, Wrong) else f"It raised {fault!r}."
        raise Wrong(
            f"It works on an `nn.Linear`, but not on a layer whose output is a view. {detail}"
        ) from None
    return "Both results are right and hold no graph, also where the output is a view, and no hook stays."


def check_one_probe(probe: Any, model: Residual) -> None:
    x = torch.randn(6, 3)
    true_output, true_gradient = model.probed(x)
    results = require_several(probe(model, model.layer, x), "output", "gradient")
    output = require_tensor(results[0], true_output.shape, "The output")
    gradient = require_tensor(results[1], true_output.shape, "The gradient")
    if close(output, (true_output + model.stem(x)).relu()):
        raise Wrong("The output that you kept was overwritten by the model's in-place operations.")
    require_close(output, true_output, "The first result is not the output of `layer` for this `x`.")
    require_close(gradient, true_gradient, "The gradient is not that of the output as `layer` made it.")
    if output.grad_fn or gradient.grad_fn:
        raise Wrong("The numbers are right, but a result still holds a graph: it has a `grad_fn`.")


EXERCISES = [
    Exercise(
        name="14-leaky",
        kind="mend",
        starter="""
            class Leaky(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x, slope, gain):
                    ctx.save_for_backward(x, slope)
                    return gain * torch.where(x > 0, x, slope * x)

                @staticmethod
                def backward(ctx, grad):
                    x, slope = ctx.saved_tensors
                    return torch.where(x > 0, grad, slope * grad)
        """,
        hints=[
            "`apply` takes three arguments. Which of them need a gradient, and which gets `None`?",
            "Once it runs, try `gradcheck` with a `gain` other than 1. A plain number can be kept as "
            "`ctx.gain`.",
            "Where `x` is positive, `slope` has no effect. Elsewhere the result is `gain * slope * x`.",
        ],
        solution="""
            class Leaky(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x, slope, gain):
                    ctx.save_for_backward(x, slope)
                    ctx.gain = gain
                    return gain * torch.where(x > 0, x, slope * x)

                @staticmethod
                def backward(ctx, grad):
                    x, slope = ctx.saved_tensors
                    inner = ctx.gain * grad
                    for_x = torch.where(x > 0, inner, slope * inner)
                    for_slope = (inner * x.clamp(max=0)).sum(0)
                    return for_x, for_slope, None
        """,
        reason="Three arguments need three values, and only `gain` may get `None`. The error hid a second "
        "fault, which would have raised nothing: the gradient of `x` lacked the factor `gain`.",
        checker=check_leaky,
    ),
    Exercise(
        name="14-return-lines",
        kind="diagnose",
        starter="""
            outcomes = {  # replace each ... with "count error", "shape error", "wrong" or "right"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
                "f": ...,
            }
        """,
        hints=[
            "Autograd checks only the count and the shapes. A plain number counts as an argument.",
            "Autograd can sum a gradient down to its argument's shape, and never spreads one out. "
            "Only two of the lines raise.",
        ],
        solution="""
            outcomes = {
                "a": "count error",
                "b": "wrong",
                "c": "shape error",
                "d": "right",
                "e": "wrong",
                "f": "wrong",
            }
        """,
        reason="`a` has no value for `scale`. `c` hands shape (3,) to an argument of shape (4, 3). The rest "
        "pass autograd's checks: `b` swaps two gradients of one shape, `e` gives `v` none, and `f` forgets "
        "to multiply by `grad`.",
        checker=check_return_lines,
        choices=OUTCOMES,
    ),
    Exercise(
        name="14-reverse",
        kind="transfer",
        starter="""
            class Reverse(nn.Module):
                def __init__(self, strength):
                    super().__init__()
                    self.strength = strength

                def forward(self, x):
                    return x

                def backward(self, grad):
                    return -self.strength * grad
        """,
        hints=[
            "Who calls a module's `backward`? Put a `print` in it and see.",
            "Write a Function that takes `x` and `strength`, and call its `apply` in the module's `forward`.",
        ],
        solution="""
            class Reversal(torch.autograd.Function):
                @staticmethod
                def forward(ctx, x, strength):
                    ctx.strength = strength
                    return x.clone()

                @staticmethod
                def backward(ctx, grad):
                    return -ctx.strength * grad, None


            class Reverse(nn.Module):
                def __init__(self, strength):
                    super().__init__()
                    self.strength = strength

                def forward(self, x):
                    return Reversal.apply(x, self.strength)
        """,
        reason="A Function puts your backward in the graph. `strength` is a plain number, so `None` is "
        "right for it. Returning `x` itself would work too, but as a view that no later layer may change in "
        "place.",
        checker=check_reverse,
    ),
    Exercise(
        name="14-probe",
        kind="transfer",
        starter="""
            def probe(model, layer, x):
                found = {}

                def on_forward(layer, inputs, output):
                    found["output"] = output

                def on_backward(layer, grad_input, grad_output):
                    found["gradient"] = grad_output[0]

                layer.register_forward_hook(on_forward)
                layer.register_full_backward_hook(on_backward)
                model(x).sum().backward()
                return found["output"], found["gradient"]
        """,
        hints=[
            "A full backward hook cannot be used here. What else can show you the gradient of one tensor?",
            "The model overwrites the tensor that it gets from `layer`. A forward hook can return a clone "
            "for it to overwrite.",
            "Detach what you keep, and remove the forward hook through its handle.",
        ],
        solution="""
            def probe(model, layer, x):
                found = {}

                def on_forward(layer, inputs, output):
                    found["output"] = output.detach().clone()
                    output.register_hook(lambda grad: found.update(gradient=grad.clone()))
                    return output.clone()

                with layer.register_forward_hook(on_forward):
                    model(x).sum().backward()
                return found["output"], found["gradient"]
        """,
        reason="A hook on the tensor adds no Function, so in-place changes are allowed. The model gets a "
        "clone, so they cannot rewrite the history of an output that is a view. `detach` lets go of the "
        "graph, and the `with` block removes the hook.",
        checker=check_probe,
    ),
]
