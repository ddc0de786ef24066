"""Lesson 16: programs in which every weight gets a gradient, and which still do not learn."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..running import run_source
from . import Exercise
from .checks import Wrong, describe, listed, require_choices, require_tensor
from .costs import with_costs

STARTER_STEPS, STARTER_WEIGHTS = 100, 97  # in the starter of `16-rents`
READER_WEIGHTS = 339
MOST_STEPS = 3000  # more would keep the learner waiting


def rents(count: int) -> tuple[Tensor, Tensor]:
    """Standardised rents. A straight line explains most of them, so that any sound model learns them."""
    x = torch.randn(count, 4)
    y = x @ torch.tensor([0.7, -0.5, 0.4, 0.3]) + 0.05 * torch.randn(count)
    return x, y


def fit_and_count(fit: Any, x: Tensor, y: Tensor) -> tuple[Any, int]:
    """What `fit` returns, and how many optimizer steps it took."""
    steps = 0

    def count(*_: Any) -> None:
        nonlocal steps
        steps += 1
        if steps > MOST_STEPS:
            raise Wrong(
                f"It was stopped after {MOST_STEPS:,} steps. More steps mend neither fault, and once both "
                f"are mended, {STARTER_STEPS} are enough."
            )

    with register_optimizer_step_post_hook(count):
        return fit(x, y), steps


def what_is_amiss(predicted: Tensor, wanted: Tensor) -> str:
    """The next experiment to try, going by the predictions alone."""
    if predicted.std() < 0.2 * wanted.std():
        return (
            "It predicts nearly the same rent for every flat. Would perfect predictions, in the shape that "
            "the model gives them, make this loss 0?"
        )
    if predicted.min() > 0.6 * wanted.min() or predicted.max() < 0.6 * wanted.max():
        return (
            f"Its predictions lie between {predicted.min():.1f} and {predicted.max():.1f}, and the rents "
            f"between {wanted.min():.1f} and {wanted.max():.1f}. Can the model's output reach them all?"
        )
    return "Does the loss compare each prediction with its own rent? Is the step of a size that lowers it?"


def check_rents(fit: Any) -> str:
    model, steps = fit_and_count(fit, *rents(256))
    if not callable(model):
        raise Wrong(f"`fit` should return the trained model, but its result is {describe(model)}.")
    weights = list(model.eval().parameters()) if isinstance(model, nn.Module) else []
    size = sum(weight.numel() for weight in weights)
    extras = [f"{steps:,} steps"] if steps > STARTER_STEPS else []
    extras += [f"{size:,} weights"] if size > 2 * STARTER_WEIGHTS else []
    extra = " and ".join(extras)

    x, wanted = rents(1000)
    with torch.no_grad():
        predicted = model(x.to(weights[0].device) if weights else x)
    if not isinstance(predicted, Tensor) or predicted.shape not in [(1000,), (1000, 1)]:
        raise Wrong(f"For 1000 flats the model should give one rent each, but it is {describe(predicted)}.")
    predicted = predicted.flatten().cpu()
    if not predicted.isfinite().all():
        raise Wrong("Its predictions are not finite. Is the learning rate too high?")
    share = float((predicted - wanted).square().mean() / wanted.var())
    if share > 0.05:
        result = f"On new flats its squared error is {share:.0%} of the rents' variance, and 5% is the limit."
        raise Wrong(
            f"{result} {f'{extra} did not cure that. ' if extra else ''}{what_is_amiss(predicted, wanted)}"
        )
    cost = f"{extra} take longer, and once the faults are mended, the model and loop as given are enough."
    praise = f"On flats that it has not seen, its squared error is {share:.1%} of the rents' variance."
    return with_costs(praise, [extra and cost])


LOSSES = {
    "a": "F.cross_entropy(scores.sigmoid(), y)",
    "b": "F.cross_entropy(scores.log_softmax(dim=1), y)",
    "c": "F.nll_loss(scores, y)",
    "d": "F.cross_entropy(scores, y, label_smoothing=0.1)",
    "e": "F.cross_entropy(scores / 10, y)",
}


def where_it_ends(formula: str) -> str:
    """Run the lesson's experiment on one of the losses."""
    loss_of = run_source(f"loss_of = lambda scores, y: {formula}", {"F": F})["loss_of"]
    scores, y = torch.zeros(10, 10, requires_grad=True), torch.arange(10)
    optimizer = torch.optim.Rprop([scores])
    for _ in range(60):
        optimizer.zero_grad()
        loss = loss_of(scores, y)
        loss.backward()
        optimizer.step()
    return "floor" if loss > 0.01 else "zero" if loss > -0.01 else "no bottom"


ENDS = ("zero", "floor", "no bottom")


def check_how_low(answer: Any) -> str:
    ends = require_choices(answer, LOSSES, ENDS)
    wrong = [name for name, formula in LOSSES.items() if ends[name] != where_it_ends(formula)]
    if wrong:
        raise Wrong(
            f"{len(LOSSES) - len(wrong)} of {len(LOSSES)} are right. Look again at `{wrong[0]}`: what "
            "happens to it as the right class's score goes up and up, and the others go down?"
        )
    return "All five match what the experiment finds."


def check_reader(reader_class: Any) -> str:
    reader = reader_class()
    if not isinstance(reader, nn.Module):
        raise Wrong(f"`Reader()` should be an `nn.Module`, but it is {describe(reader)}.")
    reader.eval()  # dropout and batch norm are welcome, and neither mixes samples in this mode
    advice = "Follow that change through `forward`, to see where it first reaches another sequence."
    if sum(weight.numel() for weight in reader.parameters()) > 2 * READER_WEIGHTS:
        advice = f"The size of the model has no bearing on that. {advice}"

    def read(x: Tensor) -> Tensor:
        what = f"For {len(x)} sequences of {x.shape[1]} steps, the result"
        return require_tensor(reader(x.clone()), (len(x), 2), what)

    # With as many sequences as steps, a wrong axis gives the right shape. The second batch shows it up.
    for samples, steps in [(4, 4), (5, 3)]:
        x = torch.randn(samples, steps, 3)
        scores = read(x)
        for sample in range(samples):
            changed = x.clone()
            changed[sample] += 3 * torch.randn(steps, 3)
            others = [row for row in rows_that_differ(read(changed), scores) if row != sample]
            if others:
                raise Wrong(
                    f"When only sequence {sample} of {samples} is changed, the scores of sequence "
                    f"{others[0]} change too. {advice}"
                )
        for step in range(steps):
            changed = x.clone()
            changed[:, step] += 3 * torch.randn(samples, 3)
            if not rows_that_differ(read(changed), scores):
                raise Wrong(
                    f"The sequences stay apart, but a change to step {step} of {steps} leaves the scores as "
                    "they were. They should depend on every step."
                )
        if not rows_that_differ(read(x.flip(1)), scores):
            raise Wrong(
                "The sequences stay apart, but read backwards they get the same scores. "
                "Nothing runs along the steps, so the model cannot learn their order."
            )
    if not scores.requires_grad:
        raise Wrong("The scores have no `grad_fn`, so no weight can learn from them.")
    scores.square().sum().backward()
    if idle := [name for name, weight in reader.named_parameters() if weight.grad is None]:
        raise Wrong(f"The sequences stay apart, but no gradient reaches {listed(idle)}.")
    for name, layer in reader.named_children():
        gradients = [weight.grad for weight in layer.parameters() if weight.grad is not None]
        if gradients and not any(gradient.any() for gradient in gradients):
            raise Wrong(
                f"The sequences stay apart, but the gradient of `{name}` is all zeros, so it never learns. "
                "Does its output matter? A softmax over an axis of length 1, for one, always gives 1."
            )
    return "Each sequence's scores depend on all of its steps and on their order, and on no other sequence."


def rows_that_differ(left: Tensor, right: Tensor) -> list[int]:
    return [row for row, gap in enumerate((left - right).abs().amax(dim=1)) if gap > 1e-6]


EXERCISES = [
    Exercise(
        name="16-rents",
        kind="mend",
        starter="""
            def fit(x, y):
                model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1), nn.Tanh())
                optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
                for _ in range(100):
                    optimizer.zero_grad()
                    loss = (model(x) - y).square().mean()
                    loss.backward()
                    optimizer.step()
                return model
        """,
        hints=[
            "Ask how low this loss can go. What is the shape of `model(x) - y`?",
            "Some rents are above 2. What is the largest number that the model can give?",
            "Give the predictions and `y` the same shape, and let the model end in its `nn.Linear`.",
        ],
        solution="""
            def fit(x, y):
                model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
                optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
                for _ in range(100):
                    optimizer.zero_grad()
                    loss = (model(x).squeeze(1) - y).square().mean()
                    loss.backward()
                    optimizer.step()
                return model
        """,
        reason="The loss had two floors. `(N, 1)` minus `(N,)` compared each prediction with every rent, so "
        "the best prediction was their mean. And `Tanh` kept the predictions between -1 and 1.",
        checker=check_rents,
    ),
    Exercise(
        name="16-how-low",
        kind="diagnose",
        starter="""
            ends = {  # replace each ... with "zero", "floor" or "no bottom"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
            }
        """,
        hints=[
            "`cross_entropy` nears 0 as the right class's input gets far ahead of the others. Can it here?",
            "`nll_loss` only picks the right class's entry and flips its sign. With label smoothing, the "
            "loss also asks for some probability on the wrong classes.",
        ],
        solution="""
            ends = {
                "a": "floor",
                "b": "zero",
                "c": "no bottom",
                "d": "floor",
                "e": "zero",
            }
        """,
        reason="A sigmoid keeps the lead of the right class below 1. `log_softmax` keeps any lead as it is, "
        "and larger scores make up for a division. `nll_loss` falls for as long as the score grows. Label "
        "smoothing has a floor on purpose, so not every floor is a fault.",
        checker=check_how_low,
        choices=ENDS,
    ),
    Exercise(
        name="16-reader",
        kind="transfer",
        starter="""
            class Reader(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.gru = nn.GRU(3, 8)
                    self.attention = nn.Linear(8, 1)
                    self.head = nn.Linear(8, 2)

                def forward(self, x):
                    states, _ = self.gru(x)
                    shares = self.attention(states).softmax(dim=0)
                    return self.head((shares * states).sum(dim=1))
        """,
        hints=[
            "Change one sequence, and see whose `states` change. When those stay apart, try `shares`.",
            "Which axis does the GRU take for time? Along which axis should `shares` add up to 1?",
        ],
        solution="""
            class Reader(nn.Module):
                def __init__(self):
                    super().__init__()
                    self.gru = nn.GRU(3, 8, batch_first=True)
                    self.attention = nn.Linear(8, 1)
                    self.head = nn.Linear(8, 2)

                def forward(self, x):
                    states, _ = self.gru(x)
                    shares = self.attention(states).softmax(dim=1)
                    return self.head((shares * states).sum(dim=1))
        """,
        reason="The samples mixed twice: the GRU ran along the batch, and the softmax shared the attention "
        "among the sequences. Now both work along the steps.",
        checker=check_reader,
    ),
]
