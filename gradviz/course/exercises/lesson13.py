"""Lesson 13: autocast, the GradScaler, and the types of weights."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import Exercise
from .checks import Wrong, close, describe, listed, require_choices
from .costs import tells_costs, with_costs


def flat_weights(model: nn.Module) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def output_types(layer: nn.Module) -> set[torch.dtype]:
    """A set that gains the type of each output that `layer` gives from now on."""
    seen: set[torch.dtype] = set()
    layer.register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
    return seen


def require_ran_in(seen: set[torch.dtype], dtype: torch.dtype) -> None:
    if seen != {dtype}:
        raise Wrong(f"The model should run under autocast, in `{dtype}`, on every batch.")


# The size of each batch's targets. The weights start every step at zero, so it sets the gradient's size.
TARGETS = {
    "a gradient above the limit": 4.0,
    "a gradient below the limit": 0.05,
    "a gradient that float16 cannot hold without scaling": 1e-8,
    "a gradient that overflows": 1e4,
    "a batch that follows an overflow": 0.05,
    "a gradient above the limit, at a lower scale": 4.0,
}


@tells_costs()
def check_clipped_step(clipped_step: Any) -> str:
    model = nn.Linear(3, 1)
    seen = output_types(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    scaler = torch.amp.GradScaler("cpu", init_scale=2048)
    for batch, size in TARGETS.items():
        for weight in model.parameters():
            nn.init.zeros_(weight)
        x, y = 0.5 + torch.rand(8, 3), size * (0.5 + torch.rand(8, 1))
        scale = scaler.get_scale()
        clipped_step(model, optimizer, scaler, x, y)
        require_ran_in(seen, torch.float16)
        update = flat_weights(model)
        if "overflows" in batch:
            if update.any():
                raise Wrong(f"On {batch}, the weights changed. The scaler should skip that step.")
            if scaler.get_scale() >= scale:
                raise Wrong(f"After {batch}, the scale has not been lowered.")
            continue
        downhill = 2 * torch.cat([y * x, y], dim=1).mean(dim=0)
        wanted = downhill / downhill.norm().clamp(min=1)
        if not close(update / wanted.norm(), wanted / wanted.norm(), rtol=0.05):
            ratio = (update.norm() / wanted.norm()).item()
            raise Wrong(f"On {batch}, the update is wrong. Its size is {ratio:.2g} times the right one.")
        if scaler.get_scale() < scale:
            raise Wrong(f"After {batch}, the scale has been lowered, though nothing overflowed.")
    return "Large gradients are clipped, small ones survive, and an overflow is skipped and lowers the scale."


# The weight's type, autocast's type, whether there is a scaler, the factor on the loss, and the rate.
SETUPS = {
    "a": (torch.float16, torch.float16, True, 0.1, 1.0),
    "b": (torch.float32, torch.float16, False, 1e-9, 1e8),
    "c": (torch.float32, torch.float16, True, 1e-9, 1e8),
    "d": (torch.float32, torch.bfloat16, False, 1e-9, 1e8),
    "e": (torch.bfloat16, torch.bfloat16, False, 1.0, 1e-4),
    "f": (torch.float32, torch.float16, True, 10.0, 0.01),
}


def outcome_of(stored: torch.dtype, computed: torch.dtype, scaled: bool, factor: float, rate: float) -> str:
    weight = nn.Parameter(torch.ones(1, 1, dtype=stored))
    optimizer, scaler = torch.optim.SGD([weight], lr=rate), torch.amp.GradScaler("cpu", enabled=scaled)
    with torch.autocast("cpu", computed):
        loss = factor * F.linear(torch.ones(1, 1), weight).float()
    scaler.scale(loss).backward()
    try:
        scaler.step(optimizer)
    except ValueError:
        return "raises"
    return "stays" if weight.item() == 1 else "moves"


OUTCOMES = ("moves", "stays", "raises")


def check_outcomes(answer: Any) -> str:
    outcomes = require_choices(answer, SETUPS, OUTCOMES)
    wrong = [name for name, setup in SETUPS.items() if outcomes[name] != outcome_of(*setup)]
    if wrong:
        raise Wrong(
            f"{len(SETUPS) - len(wrong)} of {len(SETUPS)} are right. Look again at `{wrong[0]}`: does the "
            "gradient, times any scale, fit autocast's type? What can the weight's own type hold?"
        )
    return "All six match what PyTorch did."


ROUNDED = (
    "the trained weights have been through float16, and keep only about three digits of their starting "
    "values. Convert only the frozen ones."
)


def check_half_base(prepare: Any) -> str:
    was_rounded = False
    for trained in ({"2.weight", "2.bias"}, {"0.bias", "2.weight"}):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        for name, weight in model.named_parameters():
            weight.requires_grad_(name in trained)
        start = flat_weights(model)
        optimizer = prepare(model)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise Wrong(f"It should return an optimizer, but its result is {describe(optimizer)}.")
        weights = dict(model.named_parameters())
        if {name for name, weight in weights.items() if weight.requires_grad} != trained:
            raise Wrong("It changes which weights are frozen.")
        for kind, dtype, names in [
            ("Trained", torch.float32, trained),
            ("Frozen", torch.float16, weights.keys() - trained),
        ]:
            if others := sorted(name for name in names if weights[name].dtype != dtype):
                raise Wrong(f"{kind} weights should be `{dtype}`, which is not so for {listed(others)}.")
        if not close(flat_weights(model), start, rtol=5e-4):
            raise Wrong("It changes the values of the weights by more than rounding to float16 does.")

        before = {name: weights[name].detach().clone() for name in sorted(trained)}
        was_rounded |= all(weight.equal(weight.half().float()) for weight in before.values())
        scaler = torch.amp.GradScaler("cpu", init_scale=256)
        with torch.autocast("cpu", torch.float16):
            loss = F.mse_loss(model(torch.randn(8, 4)), torch.randn(8, 2))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        if still := [name for name, old in before.items() if torch.equal(weights[name], old)]:
            raise Wrong(f"A step of your optimizer does not move {listed(still)}.")
        moves = [(weights[name] - old, weights[name].grad) for name, old in before.items()]
        if sum((move * grad).sum().item() for move, grad in moves if grad is not None) > 0:
            raise Wrong("A step of your optimizer goes uphill.")
    praise = "In both models the frozen weights are float16, and a scaled step moves the float32 ones."
    return with_costs(praise, [ROUNDED] if was_rounded else [])


STEPS_UNDER_AUTOCAST = (
    "backward or the step still runs under autocast, which PyTorch advises against. A matrix product there, "
    "as in a backward or an optimizer of your own, would run in 16 bits. End the block after the loss."
)


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    """Its momentum tells it from an optimizer that the answer makes for itself."""
    return torch.optim.SGD(model.parameters(), lr=0.08, momentum=0.3)


@tells_costs()
def check_stale_loop(fit: Any) -> str:
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    twin, start, seen = copy.deepcopy(model), flat_weights(model), output_types(model[0])
    batches = [(torch.randn(16, 4), 1 + torch.rand(16, 2)) for _ in range(6)]
    given, under_autocast = optimizer_for(model), []

    def note_autocast(*_: Any) -> None:
        under_autocast.append(torch.is_autocast_enabled("cpu"))

    given.register_step_pre_hook(note_autocast)
    model.get_parameter("0.weight").register_hook(note_autocast)
    fit(model, given, batches)
    require_ran_in(seen, torch.bfloat16)
    if any(weight.dtype != torch.float32 for weight in model.parameters()):
        raise Wrong("The weights are no longer float32, so small updates would be lost.")

    optimizer = optimizer_for(twin)
    for x, y in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = F.mse_loss(twin(x), y)
        loss.backward()
        optimizer.step()
    if not close(flat_weights(model) - start, flat_weights(twin) - start, rtol=0.03):
        raise Wrong(
            "The weights end elsewhere than after one step of `optimizer` on each batch, each from the "
            "latest weights."
        )
    praise = "The model runs in bfloat16, and six steps end where they should."
    return with_costs(praise, [STEPS_UNDER_AUTOCAST] if any(under_autocast) else [])


EXERCISES = [
    Exercise(
        name="13-clipped-step",
        kind="mend",
        starter="""
            def clipped_step(model, optimizer, scaler, x, y):
                optimizer.zero_grad()
                with torch.autocast(x.device.type, torch.float16):
                    loss = F.mse_loss(model(x), y)
                scaler.scale(loss).backward()
                nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
                scaler.step(optimizer)
        """,
        hints=[
            "When the clip runs, are the gradients the true ones?",
            "Two calls of the scaler are missing: one before the clip, and one that ends each step.",
        ],
        solution="""
            def clipped_step(model, optimizer, scaler, x, y):
                optimizer.zero_grad()
                with torch.autocast(x.device.type, torch.float16):
                    loss = F.mse_loss(model(x), y)
                scaler.scale(loss).backward()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
                scaler.step(optimizer)
                scaler.update()
        """,
        reason="`unscale_` makes the gradients true before they are compared with the limit. `update` "
        "adjusts the scale and readies the scaler for the next step, which would raise without it.",
        checker=check_clipped_step,
    ),
    Exercise(
        name="13-does-it-move",
        kind="diagnose",
        starter="""
            outcomes = {  # replace each ... with "moves", "stays" or "raises"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
                "f": ...,
            }
        """,
        hints=[
            "float16 holds sizes from about 6e-8 to 65504. Multiply the factor by any scale.",
            "Three stay: one by underflow, one by overflow, and one because its update is rounded away.",
        ],
        solution="""
            outcomes = {
                "a": "raises",
                "b": "stays",
                "c": "moves",
                "d": "moves",
                "e": "stays",
                "f": "stays",
            }
        """,
        reason="The scaler refuses `a`'s float16 gradient. 1e-9 underflows in `b`, but not when scaled in "
        "`c`, nor in bfloat16 in `d`. In `e`, 0.9999 rounds to 1. In `f`, 655360 overflows and the step is "
        "skipped.",
        checker=check_outcomes,
        choices=OUTCOMES,
    ),
    Exercise(
        name="13-half-base",
        kind="transfer",
        starter="""
            def prepare(model):
                model.half()
                trained = [p for p in model.parameters() if p.requires_grad]
                return torch.optim.SGD(trained, lr=0.1)
        """,
        hints=[
            "`model.half()` converts every weight. Which of them will get a gradient?",
            "`p = p.half()` only makes a copy. To convert one weight of a model, assign to its `p.data`.",
        ],
        solution="""
            def prepare(model):
                for p in model.parameters():
                    if not p.requires_grad:
                        p.data = p.data.half()
                trained = [p for p in model.parameters() if p.requires_grad]
                return torch.optim.SGD(trained, lr=0.1)
        """,
        reason="A frozen weight has no gradient to unscale and no update to lose, so float16 is enough. "
        "Autocast casts the float32 ones as they are needed, which lets one layer hold both types.",
        checker=check_half_base,
    ),
    Exercise(
        name="13-stale-loop",
        kind="mend",
        starter="""
            def fit(model, optimizer, batches):
                with torch.autocast("cpu", torch.bfloat16):
                    for x, y in batches:
                        optimizer.zero_grad()
                        loss = F.mse_loss(model(x), y)
                        loss.backward()
                        optimizer.step()
        """,
        hints=[
            "Which weights does the second forward pass use?",
            "Autocast drops its copies when the outermost block ends. Make it end before each step.",
        ],
        solution="""
            def fit(model, optimizer, batches):
                for x, y in batches:
                    optimizer.zero_grad()
                    with torch.autocast("cpu", torch.bfloat16):
                        loss = F.mse_loss(model(x), y)
                    loss.backward()
                    optimizer.step()
        """,
        reason="One block kept the first bfloat16 copies, so every gradient was that of the starting "
        "weights. A block for each forward pass makes new copies after each update.",
        checker=check_stale_loop,
    ),
]
