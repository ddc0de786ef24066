"""Lesson 09: training that runs, and is wrong."""

import math
import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..running import run_source
from . import Exercise
from .checks import (
    Wrong,
    close,
    gradients,
    require_choices,
    require_close,
    require_gradients,
    require_number,
    require_tensor,
)
from .costs import needless_create_graph, tells_costs
from .result_gradients import require_result_gradients
from .training_mode import runs_in_training_mode


class Tag:
    """Hung on a node of a graph, it lives just as long as that node."""


class WatchedLinear(nn.Linear):
    """A layer that notes the most graphs of its own that were ever alive at once."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.living: weakref.WeakSet[Tag] = weakref.WeakSet()
        self.peak = 0

    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input)
        if output.grad_fn is not None:
            metadata: Any = output.grad_fn.metadata
            self.living.add(metadata.setdefault("tag", Tag()))
            self.peak = max(self.peak, len(self.living))
        return output


def mean_loss_of_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> float:
    total = 0.0
    for x, y in batches:
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(batches)


@tells_costs(needless_create_graph)
def check_epoch(train_epoch: Any) -> str:
    model, twin = WatchedLinear(4, 1), nn.Linear(4, 1)
    twin.load_state_dict(model.state_dict())
    # Momentum shows an optimizer that is bypassed or rebuilt, and targets far from zero show clipping.
    optimizer, twins = (torch.optim.SGD(net.parameters(), lr=0.03, momentum=0.5) for net in (model, twin))
    for epoch, length in [("first", 6), ("second", 9)]:
        batches = [(torch.randn(8, 4), torch.randn(8, 1) + 10) for _ in range(length)]
        start, wanted = model.weight.detach().clone(), mean_loss_of_epoch(twin, twins, batches)
        with runs_in_training_mode(model, "model"):
            mean = train_epoch(model, optimizer, batches)
        if torch.equal(model.weight, start):
            raise Wrong(
                f"It runs, but in the {epoch} epoch the weights never change. Is `step()` called, and what "
                "is in `.grad` when it is?"
            )
        if not (close(model.weight, twin.weight) and close(model.bias, twin.bias)):
            raise Wrong(
                f"It runs, but after the {epoch} epoch the weights end in the wrong place. Does each step "
                "of `optimizer` apply the gradient of its own batch, and only that?"
            )
        if model.peak > 3:
            raise Wrong(
                f"The weights are right, but the graphs of {model.peak} batches were alive at once. "
                "What do you keep from one batch to the next?"
            )
        if not math.isclose(require_number(mean, "The mean loss"), wanted, rel_tol=1e-3, abs_tol=0.01):
            raise Wrong(
                f"The training is right, but the {epoch} epoch's result is not the mean of its losses."
            )
    return "In two epochs, each step applies its own gradient, no graphs pile up, and the mean loss is right."


FATES = ("learns", "no gradient", "zero gradient", "no optimizer")
LAYERS = ("stem", "gate", "skip", "norm", "head")
PROGRAM = """
stem, gate, skip, head = (nn.Linear(4, 4) for _ in range(4))
norm = nn.LayerNorm(4)
optimizer = torch.optim.SGD(nn.ModuleList([stem, gate, skip, norm, head]).parameters(), lr=0.1)
skip = nn.Linear(4, 4, bias=False)

batch, target = torch.randn(2, 32, 4)
h = stem(batch)
norm(h)
h = h * gate(h.detach()).sigmoid().round() + skip(batch)
F.mse_loss(head(h), target).backward()
optimizer.step()
"""


def fates_in_pytorch() -> dict[str, str]:
    variables = run_source(PROGRAM, {"torch": torch, "nn": nn, "F": F})

    def fate_of(weight: Tensor) -> str:
        if weight.grad is None:
            return "no gradient"
        if not weight.grad.any():
            return "zero gradient"
        before = weight.detach().clone()
        variables["optimizer"].step()
        return "no optimizer" if torch.equal(weight, before) else "learns"

    return {name: fate_of(variables[name].weight) for name in LAYERS}


def check_fates(answer: Any) -> str:
    fates, truth = require_choices(answer, LAYERS, FATES), fates_in_pytorch()
    if wrong := [name for name in LAYERS if fates[name] != truth[name]]:
        raise Wrong(
            f"{len(LAYERS) - len(wrong)} of {len(LAYERS)} are right. Look again at `{wrong[0]}`: does its "
            "result reach the loss, through operations that have a slope? Is it the very layer that the "
            "optimizer was given?"
        )
    return "All five match what PyTorch did."


def is_standard_normal(noise: Tensor) -> bool:
    """For 2048 rows of 3. A true draw fails these bounds less than once in a million."""
    quantiles = torch.special.ndtr(noise.flatten().sort().values)
    distance = (quantiles - torch.linspace(0, 1, len(quantiles))).abs().max()
    correlation = noise.T.corrcoef().triu(1).abs().max()
    return bool(distance < 0.037 and correlation < 0.2)


@tells_costs()
def check_autoencoder(vae_loss: Any) -> str:
    model = nn.ModuleDict({"mean": nn.Linear(5, 3), "log_std": nn.Linear(5, 3), "decoder": nn.Linear(3, 5)})
    codes: list[Tensor] = []
    draws: list[Tensor] = []
    model["decoder"].register_forward_pre_hook(lambda _, inputs: codes.append(inputs[0].detach()))
    for x in [torch.randn(2048, 5).requires_grad_() for _ in range(3)]:
        codes.clear()
        loss = require_tensor(vae_loss(model, x), (), "The loss")
        if len(codes) != 1 or codes[0].shape != (len(x), 3):
            raise Wrong("It should call `model.decoder` once, on one code for each row of `x`.")

        mean, std = model["mean"](x), model["log_std"](x).exp()
        noise = ((codes[0] - mean) / std).detach()  # the learner's own draw, however it was made
        if not is_standard_normal(noise):
            raise Wrong(
                "The code should still be a random draw: standard normal noise of its own for each number, "
                "scaled by `std` and shifted by `mean`."
            )
        if any(close(noise, earlier, rtol=0.01) for earlier in draws):
            raise Wrong("Two calls use the same noise. Each should make a fresh draw.")
        draws.append(noise)

        error = F.mse_loss(model["decoder"](mean + std * noise), x)
        reference = error + 0.1 * (0.5 * (mean**2 + std**2 - 1) - std.log()).mean()
        require_close(loss, reference, "The value of the loss has changed. Only its gradient was wrong.")
        leaves = {**dict(model.named_parameters()), "x": x}
        require_gradients(loss, leaves, gradients(reference, leaves))
    return "Each call makes a fresh draw, the loss has the same value, and both terms now reach the encoder."


def check_binary_call(binary_linear: Any, weight: Tensor) -> None:
    x, start = torch.randn(8, weight.shape[1]).requires_grad_(), weight.detach().clone()
    signs = start.sign().requires_grad_()
    reference, arriving = x @ signs.T, torch.randn(8, len(weight))
    wanted = gradients((reference * arriving).sum(), {"weight": signs, "x": x})

    output = require_tensor(binary_linear(x, weight), reference.shape)
    if not torch.equal(weight, start):
        raise Wrong("It overwrites `weight`. Small steps can add up to a flip only if the real values stay.")
    require_close(output, reference, "The forward pass should use only the signs of `weight` as it is now.")
    leaves = {"weight": weight, "x": x}
    try:
        require_result_gradients(output, arriving, leaves, wanted)
    except Wrong:
        if weight.grad is None or weight.grad.all():
            raise
        zeros = (
            f"zero for {int((weight.grad == 0).sum())} of its entries" if weight.grad.any() else "all zeros"
        )
        raise Wrong(f"It runs, but the gradient of `weight` is {zeros}.", output, leaves) from None


@tells_costs()
def check_binary(binary_linear: Any) -> str:
    weight = nn.Parameter(torch.rand(4, 6) * 1.8 - 0.9)
    check_binary_call(binary_linear, weight)
    with torch.no_grad():
        weight.mul_(-4)  # as after long training: signs have flipped, and many weights are beyond 1
    check_binary_call(binary_linear, weight)
    check_binary_call(binary_linear, nn.Parameter(torch.randn(5, 5) * torch.logspace(-1, 2.5, 5)))
    return "The output uses the signs, their gradient arrives in `weight` unchanged, and `x` keeps its own."


EXERCISES = [
    Exercise(
        name="09-one-epoch",
        kind="mend",
        starter="""
            def train_epoch(model, optimizer, batches):
                optimizer.zero_grad()
                total = 0
                for x, y in batches:
                    loss = F.mse_loss(model(x), y)
                    loss.backward()
                    optimizer.step()
                    total += loss
                return total.item() / len(batches)
        """,
        hints=[
            "Two things are carried from one batch to the next. One is in the weights' `.grad`.",
            "What does `.grad` hold at the second `step()`? And does `total` have a `grad_fn`?",
            "Clear the gradients for every batch, and add up numbers, not tensors that have a graph.",
        ],
        solution="""
            def train_epoch(model, optimizer, batches):
                total = 0
                for x, y in batches:
                    optimizer.zero_grad()
                    loss = F.mse_loss(model(x), y)
                    loss.backward()
                    optimizer.step()
                    total += loss.item()
                return total / len(batches)
        """,
        reason="Backward adds to `.grad`, so it must be cleared once for each update, not once for each "
        "epoch. And `.item()` at the end came too late: until then `total` held every batch's graph.",
        checker=check_epoch,
    ),
    Exercise(
        name="09-who-learns",
        kind="diagnose",
        starter="""
            fates = {  # "learns", "no gradient", "zero gradient" or "no optimizer"
                "stem": ...,
                "gate": ...,
                "skip": ...,
                "norm": ...,
                "head": ...,
            }
        """,
        hints=[
            "Start at the loss and walk back. One layer is called, and yet you never meet it.",
            "A `detach()` stops the gradient on one path, for what lies above it. Is there another path? "
            "And which layer did the name `skip` stand for when the optimizer was made?",
            "Copy the program into a new cell, and print each layer's `weight.grad`.",
        ],
        solution="""
            fates = {
                "stem": "learns",
                "gate": "zero gradient",
                "skip": "no optimizer",
                "norm": "no gradient",
                "head": "learns",
            }
        """,
        reason="`stem` is cut off from the gate, but reaches the loss through `h * ...`. `gate` lies behind "
        "`round`, whose slope is zero. The optimizer holds the first `skip`, and the loss uses the second. "
        "The result of `norm(h)` is dropped.",
        checker=check_fates,
        choices=FATES,
    ),
    Exercise(
        name="09-autoencoder",
        kind="transfer",
        starter="""
            def vae_loss(model, x):
                mean, std = model.mean(x), model.log_std(x).exp()
                code = torch.distributions.Normal(mean, std).sample()
                error = F.mse_loss(model.decoder(code), x)
                divergence = (0.5 * (mean**2 + std**2 - 1) - std.log()).mean()
                return error + 0.1 * divergence
        """,
        hints=[
            "Take the terms one at a time. Which weights does `error` reach, and which should it reach?",
            "Does `code` have a `grad_fn`?",
            "A draw from this distribution is `mean + std * noise`, where the noise is `randn` and needs no "
            "gradient. Written like that, it has a slope in `mean` and in `std`.",
        ],
        solution="""
            def vae_loss(model, x):
                mean, std = model.mean(x), model.log_std(x).exp()
                code = torch.distributions.Normal(mean, std).rsample()
                error = F.mse_loss(model.decoder(code), x)
                divergence = (0.5 * (mean**2 + std**2 - 1) - std.log()).mean()
                return error + 0.1 * divergence
        """,
        reason="`sample()` runs unrecorded, so `error` trained only the decoder. The encoder still moved, "
        "but only to shrink `divergence`, which it does by ignoring `x`. `rsample()` computes "
        "`mean + std * noise`, and autograd records that.",
        checker=check_autoencoder,
    ),
    Exercise(
        name="09-binary-weights",
        kind="transfer",
        starter="""
            def binary_linear(x, weight):
                return x @ weight.sign().T
        """,
        hints=[
            "What is the slope of `sign`, away from zero?",
            "You need a tensor with the value of `weight.sign()` and the gradient of `weight`. The lesson "
            "built one for `round`.",
            "Add to `weight` a detached correction that brings it to its sign.",
        ],
        solution="""
            def binary_linear(x, weight):
                signs = weight + (weight.sign() - weight).detach()
                return x @ signs.T
        """,
        reason="The sum has the value of the signs. To autograd the correction is a constant, so the "
        "gradient passes straight through to `weight`, where small steps add up until a sign flips.",
        checker=check_binary,
    ),
]
