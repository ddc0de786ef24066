"""Lesson 08: writes to tensors that backward still needs."""

from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..running import run_source
from . import Exercise
from .checks import Wrong, close, gradients, require_choices, require_close
from .costs import needless_create_graph, tells_costs
from .result_gradients import require_result_gradients
from .training_mode import runs_in_training_mode


def scores_and_keep(rows: int, columns: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, columns).requires_grad_(), torch.rand(rows, columns).argsort() < columns // 2


@tells_costs()
def check_attention(attention: Any) -> str:
    scores, keep = scores_and_keep(4, 6)
    given_scores, given_keep = scores.clone(), keep.clone()  # not a leaf, so that a write to it goes through
    attention(given_scores, given_keep)
    if not torch.equal(given_scores, scores) or not torch.equal(given_keep, keep):
        raise Wrong("It changes the caller's tensors in place, and the caller may have saved those.")

    # As in a model with several layers, every call comes before the first backward.
    calls = [scores_and_keep(*shape) for shape in [(4, 6), (4, 6), (5, 10)]]
    references = [2 * keep * scores.softmax(dim=1) for scores, keep in calls]
    results = []
    for (scores, keep), reference in zip(calls, references, strict=True):
        results.append(attention(scores, keep))
        require_close(results[-1], reference, "The shares have changed. Their values were right as given.")
    for (scores, _), shares, reference in zip(calls, results, references, strict=True):
        require_close(shares, reference, "A later call overwrites the shares that an earlier one returned.")
        arriving, leaves = torch.randn_like(reference), {"scores": scores}
        require_result_gradients(shares, arriving, leaves, gradients((reference * arriving).sum(), leaves))
    large = (scores.detach() + 100).requires_grad_()
    overflow = "The shares have changed for scores near 100, which `softmax` handles without overflow."
    require_close(attention(large, keep), 2 * keep * large.softmax(dim=1), overflow)
    return "In three calls, the shares are right, and so is the gradient of `scores`."


RESULTS = ("right", "wrong", "raises")
PROGRAM = """
w = torch.tensor([0.5, 1.0], requires_grad=True)
a = 2 * w
b = a.exp()
c = b * b
{write}
c.sum().backward()
"""
WRITES = {
    "A": "a += 1",
    "B": "b[0] += 1",
    "C": "c += 1",
    "D": "b.detach().add_(1)",
    "E": "b.data += 1",
    "F": "a.data += 1",
}


def gradient_after(write: str) -> Tensor:
    return run_source(PROGRAM.format(write=write), {"torch": torch})["w"].grad


def result_of(write: str) -> str:
    try:
        return "right" if close(gradient_after(write), gradient_after("")) else "wrong"
    except RuntimeError:
        return "raises"


def check_results(answer: Any) -> str:
    results = require_choices(answer, WRITES, RESULTS)
    wrong = [name for name, write in WRITES.items() if results[name] != result_of(write)]
    if wrong:
        raise Wrong(
            f"{len(WRITES) - len(wrong)} of {len(WRITES)} are right. Look again at {wrong[0]}, "
            f"`{WRITES[wrong[0]]}`: has any operation saved that tensor? If so, does its version go up?"
        )
    return "All six match what PyTorch did."


def step_network(size: int, activation: nn.Module | None = None) -> nn.Module:
    layer = nn.Linear(size, size)
    nn.init.orthogonal_(layer.weight)  # so that the earliest steps still matter at the end
    return layer if activation is None else nn.Sequential(layer, activation)


@tells_costs()
def check_rollout(rollout: Any) -> str:
    linear, curved = step_network(3), step_network(5, nn.Tanh())
    calls = []
    for step, size, steps in [(linear, 3, 4), (linear, 3, 4), (curved, 5, 3), (linear, 3, 12)]:
        start = torch.randn(size).requires_grad_()
        path = [start]
        for _ in range(steps):
            path.append(step(path[-1]))
        reference, arriving = torch.stack(path), torch.randn(steps + 1, size)
        leaves = {"start": start, **dict(step.named_parameters("step"))}
        wanted = gradients((reference * arriving).sum(), leaves)

        states = rollout(step, start, steps)
        require_close(states, reference, "The states have changed. Their values were right as given.")
        if not torch.equal(start, reference[0]):
            raise Wrong("It changes the caller's `start` in place, and the caller may have saved that.")
        calls.append((states, reference, arriving, leaves, wanted))
    for states, reference, arriving, leaves, wanted in calls:
        require_close(states, reference, "A later call overwrites the states that an earlier one returned.")
        require_result_gradients(states, arriving, leaves, wanted)
    return (
        "In four rollouts, the states are right, and the gradient flows back through every step to `start`."
    )


def gan_loss(whose: str, generator: nn.Module, critic: nn.Module, real: Tensor, noise: Tensor) -> Tensor:
    scores = critic(generator(noise))
    if whose == "generator":
        return F.softplus(-scores).mean()
    return F.softplus(scores).mean() + F.softplus(-critic(real)).mean()


def flat(tensors: Any) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


@tells_costs(needless_create_graph)
def check_gan_step(gan_step: Any) -> str:
    nets = {
        "generator": nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 3)),
        "critic": nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)),
    }
    rates = {"generator": 0.3, "critic": 0.5}
    optimizers = [torch.optim.SGD(net.parameters(), lr=rates[whose]) for whose, net in nets.items()]
    stepped: list[torch.optim.Optimizer] = []
    for optimizer in optimizers:
        optimizer.register_step_post_hook(lambda optimizer, *_: stepped.append(optimizer))
    for call in ("first", "second", "third"):
        stepped.clear()
        real, noise, before = torch.randn(8, 3) + 1, torch.randn(8, 2), deepcopy(nets)
        for net in before.values():
            net.requires_grad_()  # an answer may freeze a network, and thaw it in its next call
        with (
            runs_in_training_mode(nets["generator"], "generator"),
            runs_in_training_mode(nets["critic"], "critic"),
        ):
            gan_step(*nets.values(), *optimizers, real, noise)
        for whose in ("critic", "generator"):
            taken = (flat(before[whose].parameters()) - flat(nets[whose].parameters())) / rates[whose]
            if not taken.any():
                raise Wrong(
                    f"It runs, but in the {call} call the {whose} does not move. Does its loss still reach "
                    "it, and does its optimizer step?"
                )
            # The other network may be seen before or after its own step, but not as a mixture of the two.
            pairs = [before, nets | {whose: before[whose]}]
            losses = [gan_loss(whose, pair["generator"], pair["critic"], real, noise) for pair in pairs]
            if any(close(taken, flat(gradients(loss, before[whose]).values())) for loss in losses):
                continue
            question = (
                "Is that loss still the same, from the given `real` and `noise`? Does the other loss add to "
                "its `.grad`, or does a saved weight change before backward?"
                if call == "first"
                else "Is a gradient left over from the call before?"
            )
            raise Wrong(
                f"It runs, but in the {call} call the {whose}'s step does not follow the gradient of "
                f"`{whose}_loss`. {question}"
            )
        for whose, optimizer in zip(nets, optimizers, strict=True):
            if optimizer not in stepped:
                raise Wrong(
                    f"The {whose} moves, but not by `{whose}_optimizer.step()`, so any momentum or other "
                    "state of that optimizer would be ignored."
                )
    return "In three calls, each network took exactly the step that its own loss asks for."


EXERCISES = [
    Exercise(
        name="08-attention",
        kind="mend",
        starter="""
            def attention(scores, keep):
                shares = scores.softmax(dim=1)
                shares[~keep] = 0
                shares *= 2
                return shares
        """,
        hints=[
            "Two lines write in place. Which tensor does `softmax` save: its input or its result?",
            "Both writes land on the result of `softmax`. Once the first makes a new tensor, the second "
            "lands on that one.",
            "`shares * keep` and `shares.masked_fill(~keep, 0)` both make a new tensor.",
        ],
        solution="""
            def attention(scores, keep):
                shares = scores.softmax(dim=1)
                shares = shares.masked_fill(~keep, 0)
                return 2 * shares
        """,
        reason="`softmax` saves its result, so that tensor has to stay as it is. `masked_fill`, with no "
        "underscore, makes a new one. Nothing saves that, so the `*=` could even have stayed.",
        checker=check_attention,
    ),
    Exercise(
        name="08-which-write",
        kind="diagnose",
        starter="""
            results = {  # replace each ... with "right", "wrong" or "raises"
                "A": ...,
                "B": ...,
                "C": ...,
                "D": ...,
                "E": ...,
                "F": ...,
            }
        """,
        hints=[
            "First list what is saved. What are the slopes of `2 * w`, `a.exp()` and `b * b` made of?",
            "Only one of `a`, `b` and `c` is saved. A write to the others does no harm, however it is made.",
            "For the saved one, ask whether the write shares its version counter.",
        ],
        solution="""
            results = {
                "A": "right",
                "B": "raises",
                "C": "right",
                "D": "raises",
                "E": "wrong",
                "F": "right",
            }
        """,
        reason="Only `b` is saved: by `exp` as its result, and by the product as a factor. A slice (B) and a "
        "detached tensor (D) share its counter, so backward notices. `.data` (E) does not, so backward uses "
        "the wrong numbers. Nothing needs the numbers in `a` or `c`.",
        checker=check_results,
        choices=RESULTS,
    ),
    Exercise(
        name="08-rollout",
        kind="transfer",
        starter="""
            def rollout(step, start, steps):
                states = torch.zeros(steps + 1, len(start))
                states[0] = start
                for t in range(steps):
                    states[t + 1] = step(states[t])
                return states
        """,
        hints=[
            "`step` saves its input, `states[t]`. That is a view. Whose version counter does it have?",
            "There is one counter for all of `states`, so a write to any row counts against every row.",
            "Keep the states in a Python list, and `torch.stack` them at the end.",
        ],
        solution="""
            def rollout(step, start, steps):
                states = [start]
                for _ in range(steps):
                    states.append(step(states[-1]))
                return torch.stack(states)
        """,
        reason="All views of a tensor share one counter, so autograd cannot tell that you wrote to a "
        "different row from the one it saved. In a list, each state is a tensor of its own. "
        "`step(states[t].clone())` works too.",
        checker=check_rollout,
    ),
    Exercise(
        name="08-gan-step",
        kind="transfer",
        starter="""
            def gan_step(generator, critic, generator_optimizer, critic_optimizer, real, noise):
                fake = generator(noise)
                critic_loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
                generator_loss = F.softplus(-critic(fake)).mean()

                critic_optimizer.zero_grad()
                critic_loss.backward()
                critic_optimizer.step()

                generator_optimizer.zero_grad()
                generator_loss.backward()
                generator_optimizer.step()
        """,
        hints=[
            "The generator's gradient passes through the critic. What happens to the critic's weights "
            "between the line that computes `generator_loss` and its backward?",
            "If you only move the critic's step to the end, `generator_loss.backward()` has added to the "
            "critic's `.grad` by then.",
            "Compute `generator_loss` after the critic's step.",
        ],
        solution="""
            def gan_step(generator, critic, generator_optimizer, critic_optimizer, real, noise):
                fake = generator(noise)
                critic_loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
                critic_optimizer.zero_grad()
                critic_loss.backward()
                critic_optimizer.step()

                generator_loss = F.softplus(-critic(fake)).mean()
                generator_optimizer.zero_grad()
                generator_loss.backward()
                generator_optimizer.step()
        """,
        reason="The critic's layers now save their weights after the step has changed them, and nothing "
        "writes to them again before backward. `fake` can be reused: the generator has not stepped yet.",
        checker=check_gan_step,
    ),
]
