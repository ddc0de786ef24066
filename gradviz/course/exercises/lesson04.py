"""Lesson 04: two backward passes that share part of a graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.optim import Optimizer

from ..running import run_source
from . import Exercise
from .checks import Wrong, close, count_nodes, require_choices
from .costs import needless_create_graph, tells_costs, with_costs
from .saved_by_call import saved_by_call
from .training_mode import runs_in_training_mode


def values_of(model: nn.Module) -> Tensor:
    with torch.no_grad():
        return parameters_to_vector(model.parameters())


def sgd(weights: Iterable[Tensor]) -> Optimizer:
    """With momentum, so that an answer which goes round the given optimizer ends somewhere else."""
    return torch.optim.SGD(weights, lr=0.3, momentum=0.5)


@contextmanager
def outputs_of(model: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with model.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        yield outputs


@contextmanager
def gradients_at_output(model: nn.Module) -> Iterator[list[Any]]:
    """One entry for each time that a backward pass enters the model."""
    arrived: list[Any] = []

    def watch(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
        if output.grad_fn:
            output.grad_fn.register_prehook(arrived.append)

    with model.register_forward_hook(watch):
        yield arrived


def opening(call: int) -> str:
    """How feedback on the call with this number, from 1, begins."""
    return "It runs, but" if call == 1 else f"The first call is right, but in call {call}"


@tells_costs(needless_create_graph)
def check_blend(fit: Any) -> str:
    logits = (torch.linspace(-1, 1, 4) + 0.2 * torch.randn(4)).requires_grad_()
    optimizer = sgd([logits])
    for call, steps in enumerate([int(torch.randint(5, 8, ())), 3], 1):
        # All of the vote for a member that has little of it, so that every step counts.
        target = torch.tensor([float(member == call - 1) for member in range(4)])
        check_fit(fit, logits, target, optimizer, steps, opening(call))
    return "After each of two calls, `logits` is where the optimizer should have taken it."


def check_fit(fit: Any, logits: Tensor, target: Tensor, optimizer: Optimizer, steps: int, but: str) -> None:
    start = logits.detach().clone()
    if logits.grad is not None:  # `deepcopy` refuses the gradient that `create_graph=True` leaves
        logits.grad = logits.grad.detach()
    point, its_optimizer = deepcopy((logits, optimizer))
    for _ in range(steps):
        its_optimizer.zero_grad()
        F.mse_loss(point.softmax(0), target, reduction="sum").backward()
        its_optimizer.step()

    given: list[Tensor] = []
    values: list[Tensor] = []

    def loss_of(shares: Tensor) -> Tensor:
        given.append(shares)
        with torch.no_grad():
            values.append(shares.clone())
        return F.mse_loss(shares, target, reduction="sum")

    fit(logits, loss_of, optimizer, steps)
    if not given:
        raise Wrong(f"{but} `loss_of` is never called, so there is nothing to train on.")
    names = {"logits": logits, "shares": given[-1]}
    if torch.equal(logits, start):
        feedback = f"{but} `logits` never changes. Does a gradient reach it, and does the optimizer step?"
        raise Wrong(feedback, given[-1], names)
    if close(logits.detach() - start, point.detach() - start):
        return
    if not close(values[0], start.softmax(0)):
        raise Wrong(f"{but} what `loss_of` gets is not the softmax of `logits`.")
    if len(values) > 1 and torch.equal(values[-1], values[0]):
        raise Wrong(
            f"{but} the last step sees the same `shares` as the first. "
            "`logits` moves, and the loss never finds out.",
            given[-1],
            names,
        )
    raise Wrong(
        f"{but} `logits` ends at the wrong point. With `steps={steps}`, `optimizer` should take that many "
        "steps, each with its own gradient and no other."
    )


OUTCOMES = ("runs", "raises")
PAIRS = {
    "A": "loss = (w * x).sum(); loss.backward(); w.grad = None; loss.backward()",
    "B": "(w * w).sum().backward(); (w * w).sum().backward()",
    "C": "h = w.exp(); h.sum().backward(); (h + x).sum().backward()",
    "D": "h = w + x; h.exp().sum().backward(); h.sin().sum().backward()",
    "E": "h = w.exp(); h.sum().backward(); h.sum().backward(retain_graph=True)",
    "F": "h = w.exp(); h.sum().backward(); (h.detach() * w).sum().backward()",
}


def outcome_of(source: str) -> str:
    try:
        run_source(source, {"w": torch.randn(3, requires_grad=True), "x": torch.randn(3)})
    except RuntimeError as error:
        if "a second time" not in str(error):
            raise
        return "raises"
    return "runs"


def check_second_call(answer: Any) -> str:
    outcomes = require_choices(answer, PAIRS, OUTCOMES)
    right = sum(outcomes[name] == outcome_of(source) for name, source in PAIRS.items())
    if right < len(PAIRS):
        raise Wrong(
            f"{right} of {len(PAIRS)} are right. For each line: which nodes do both passes go through? "
            "Did one of those save a tensor, and did the first pass free it?"
        )
    return "All six match what PyTorch did."


FORGETS = "a chunk starts afresh. The values of `hidden` should carry over; only its graph should not"
STREAM_MISTAKES = {
    "zeroes": FORGETS,
    "zeroes later": FORGETS,
    "restarts": FORGETS,
    "ignores hidden": "it starts from zeros, and not from the `hidden` that it is given",
    "cuts": "the gradient goes back only one time step. It should go back to the start of the chunk",
    "never clears": "each step also uses the gradients of the earlier chunks. Clear `.grad` for each chunk",
}


@tells_costs(needless_create_graph)
def check_stream(train_on_stream: Any) -> str:
    cell = nn.RNNCell(3, 4)
    optimizer = sgd(cell.parameters())
    for call, lengths in enumerate([(2, 3, 2, 5), (1, 4)], 1):
        chunks = [(torch.randn(length, 2, 3), torch.randn(2, 4)) for length in lengths]
        check_chunks(train_on_stream, cell, chunks, optimizer, opening(call))
    chunks = [(torch.randn(2, 2, 3), torch.randn(2, 4)) for _ in range(6)]
    with saved_by_call(cell) as counts:
        train_on_stream(cell, chunks, torch.randn(2, 4), optimizer)
    if counts and max(counts) > max(counts[: len(counts) // 2 + 1]):
        raise Wrong(
            "The weights are right, but saved tensors pile up from chunk to chunk. "
            "Does backward retain each graph, while something keeps each loss?"
        )
    return "The state carries over, each gradient covers its own chunk, and the weights match."


def check_chunks(
    train_on_stream: Any, cell: nn.Module, chunks: list[tuple[Tensor, Tensor]], optimizer: Optimizer, but: str
) -> None:
    hidden, start, before = torch.randn(2, 4), values_of(cell), deepcopy((cell, optimizer))

    def change(mistake: str = "") -> Tensor:
        copy, its_optimizer = deepcopy(before)
        state = hidden
        for number, (inputs, target) in enumerate(chunks):
            state = hidden if mistake == "restarts" else state.detach()
            if mistake in ("zeroes", "zeroes later" if number else "ignores hidden"):
                state = torch.zeros_like(state)
            for x in inputs:
                state = copy(x, state.detach() if mistake == "cuts" else state)
            if mistake != "never clears":
                its_optimizer.zero_grad()
            F.mse_loss(state, target).backward()
            its_optimizer.step()
        return values_of(copy) - start

    reference = change()
    with outputs_of(cell) as outputs:
        train_on_stream(cell, list(chunks), hidden.clone(), optimizer)
    moved = values_of(cell) - start
    if close(moved, reference):
        return
    if not moved.any():
        raise Wrong(f"{but} the weights never change. Does a gradient reach them, and is a step taken?")
    for mistake, fault in STREAM_MISTAKES.items():
        if close(moved, change(mistake)):
            graph = outputs[-1] if outputs and mistake == "cuts" else None
            raise Wrong(f"{but} {fault}.", graph, {"cell": cell})
    raise Wrong(
        f"{but} the weights end in the wrong place. Take one step for each chunk's own loss, with the state "
        "carried over and a gradient that covers the whole chunk."
    )


@tells_costs(needless_create_graph)
def check_gan(gan_step: Any) -> str:
    models: dict[str, nn.Module] = {"generator": nn.Linear(3, 4), "critic": nn.Linear(4, 1)}
    optimizers = {name: sgd(model.parameters()) for name, model in models.items()}
    costs: set[str] = set()
    for call in (1, 2, 3):
        frozen = [name for name, model in models.items() if not model.get_parameter("weight").requires_grad]
        try:
            costs.update(check_gan_step(gan_step, models, optimizers, opening(call)))
        except RuntimeError as error:
            if not frozen or "does not require grad" not in str(error):
                raise
            feedback = f"{opening(call)} backward raises: the call before it left `{frozen[0]}` frozen."
            raise Wrong(feedback) from None
    praise = "In three calls in a row, each network takes exactly the step that its own loss asks for."
    return with_costs(praise, sorted(costs))


def wasted_work(forward_passes: int, backward_passes: int) -> list[str]:
    """The generator needs one pass each way in a step."""
    if backward_passes > 1:
        return [
            f"backward goes through the generator {backward_passes} times in a step, and you throw away all "
            "but one of those gradients. With `fake.detach()` in the critic's loss, it goes through once."
        ]
    if forward_passes > 1:
        return [
            f"the generator makes the same fakes {forward_passes} times in a step. Once would do: give the "
            "critic's loss `fake.detach()`, and the generator's loss `fake`."
        ]
    return []


def check_gan_step(
    gan_step: Any, models: dict[str, nn.Module], optimizers: dict[str, Optimizer], but: str
) -> list[str]:
    """Raise Wrong, or return what a right step has cost."""
    real, noise = torch.randn(8, 4) + 2, torch.randn(8, 3)
    start = {name: values_of(model) for name, model in models.items()}
    left_over = {
        name: [None if p.grad is None else p.grad.detach().clone() for p in model.parameters()]
        for name, model in models.items()
    }
    before = deepcopy((models, optimizers))

    def change(name: str, mistake: str = "") -> Tensor:
        copies, their_optimizers = deepcopy(before)
        generator, critic = (copy.requires_grad_() for copy in copies.values())
        if mistake == "never clears":
            for weight, gradient in zip(copies[name].parameters(), left_over[name], strict=True):
                weight.grad = deepcopy(gradient)
        fake = generator(noise) if mistake == "leaks" else generator(noise).detach()
        (F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()).backward()
        their_optimizers["critic"].step()
        F.softplus(-critic(generator(noise))).mean().backward()
        their_optimizers["generator"].step()
        return values_of(copies[name]) - start[name]

    reference = {name: change(name) for name in models}
    with (
        outputs_of(models["critic"]) as scores,
        outputs_of(models["generator"]) as fakes,
        gradients_at_output(models["generator"]) as arrived,
        runs_in_training_mode(models["critic"], "critic"),
        runs_in_training_mode(models["generator"], "generator"),
    ):
        gan_step(*models.values(), real.clone(), noise.clone(), *optimizers.values())
    for name in ("critic", "generator"):
        moved = values_of(models[name]) - start[name]
        if close(moved, reference[name]):
            continue
        if not moved.any():
            feedback = f"{but} `{name}` never changes. Does its loss's gradient reach it before its step?"
            raise Wrong(feedback, scores[-1] if scores and name == "generator" else None, models)
        if close(moved, change(name, "never clears")):
            raise Wrong(f"{but} `{name}` also follows a gradient that the call before left in `.grad`.")
        if name == "generator" and close(moved, change(name, "leaks")):
            raise Wrong(
                f"{but} the generator's `.grad` also holds the gradient of `critic_loss`, "
                "which teaches it to make its fakes easier to spot.",
                max(scores, key=count_nodes, default=None),
                models,
            )
        when = ", as judged by the updated critic" if name == "generator" else ""
        raise Wrong(f"{but} `{name}` takes the wrong step. It should follow its own loss alone{when}.")
    return wasted_work(len(fakes), len(arrived))


EXERCISES = [
    Exercise(
        name="04-blend",
        kind="mend",
        starter="""
            def fit(logits, loss_of, optimizer, steps):
                shares = logits.softmax(dim=0)
                for _ in range(steps):
                    optimizer.zero_grad()
                    loss_of(shares).backward()
                    optimizer.step()
        """,
        hints=[
            "Which tensor comes into the loop from outside and has a `grad_fn`?",
            "`optimizer.step()` changes `logits`. What would make `shares` follow?",
        ],
        solution="""
            def fit(logits, loss_of, optimizer, steps):
                for _ in range(steps):
                    optimizer.zero_grad()
                    shares = logits.softmax(dim=0)
                    loss_of(shares).backward()
                    optimizer.step()
        """,
        reason="The softmax is part of the forward pass, so it belongs in the loop. Each step then has a "
        "graph of its own, built from the current `logits`.",
        checker=check_blend,
    ),
    Exercise(
        name="04-second-call",
        kind="diagnose",
        starter="""
            outcomes = {  # replace each ... with "runs" or "raises"
                "A": ...,
                "B": ...,
                "C": ...,
                "D": ...,
                "E": ...,
                "F": ...,
            }
        """,
        hints=[
            "Sharing a leaf is harmless. Look for a computed tensor that both passes go through.",
            "`*`, `exp` and `sin` save a tensor for backward. `+` and `sum` do not.",
            "`retain_graph=True` stops a pass from freeing. It cannot bring back what is already freed.",
        ],
        solution="""
            outcomes = {"A": "raises", "B": "runs", "C": "raises", "D": "runs", "E": "raises", "F": "runs"}
        """,
        reason="A: clearing `.grad` restores nothing in the graph. B builds two graphs. C shares `exp`, "
        "which saves its result. D shares only an addition, which saves nothing. E retains on the wrong "
        "call. F uses the values of `h`, but not its graph.",
        checker=check_second_call,
        choices=OUTCOMES,
    ),
    Exercise(
        name="04-stream",
        kind="transfer",
        starter="""
            def train_on_stream(cell, chunks, hidden, optimizer):
                for inputs, target in chunks:
                    for x in inputs:
                        hidden = cell(x, hidden)
                    optimizer.zero_grad()
                    F.mse_loss(hidden, target).backward()
                    optimizer.step()
        """,
        hints=[
            "What does the second chunk take over from the first, and what is attached to it?",
            "You want the values of `hidden` without its history. Where you cut decides how far back the "
            "gradient goes.",
            "Detach `hidden` once for each chunk, outside the inner loop.",
        ],
        solution="""
            def train_on_stream(cell, chunks, hidden, optimizer):
                for inputs, target in chunks:
                    hidden = hidden.detach()
                    for x in inputs:
                        hidden = cell(x, hidden)
                    optimizer.zero_grad()
                    F.mse_loss(hidden, target).backward()
                    optimizer.step()
        """,
        reason="`detach()` keeps what the network remembers and drops how it was computed, so each backward "
        "ends at the start of its own chunk. This is called truncated backpropagation through time.",
        checker=check_stream,
    ),
    Exercise(
        name="04-gan",
        kind="transfer",
        starter="""
            def gan_step(generator, critic, real, noise, generator_optimizer, critic_optimizer):
                generator_optimizer.zero_grad()
                critic_optimizer.zero_grad()
                fake = generator(noise)

                critic_loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake)).mean()
                critic_loss.backward()
                critic_optimizer.step()

                generator_loss = F.softplus(-critic(fake)).mean()
                generator_loss.backward()
                generator_optimizer.step()
        """,
        hints=[
            "Which computed tensor is in both losses?",
            "Only one of the two passes has any business inside the generator. Which?",
            "Give the critic's loss the values of `fake` without its graph. Leave the other loss as it is.",
        ],
        solution="""
            def gan_step(generator, critic, real, noise, generator_optimizer, critic_optimizer):
                generator_optimizer.zero_grad()
                critic_optimizer.zero_grad()
                fake = generator(noise)

                critic_loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake.detach())).mean()
                critic_loss.backward()
                critic_optimizer.step()

                generator_loss = F.softplus(-critic(fake)).mean()
                generator_loss.backward()
                generator_optimizer.step()
        """,
        reason="To the critic, the fakes are just data. With `fake.detach()` its backward stops short of the "
        "generator, so it neither frees the generator's graph nor adds to its `.grad`.",
        checker=check_gan,
    ),
]
