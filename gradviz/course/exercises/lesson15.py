"""Lesson 15: answers run on two real processes, and must end where one process with all the data does."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.overrides import TorchFunctionMode

from .. import processes
from ..output import message_of
from ..running import run_source
from . import Exercise
from .arguments_kept import training_mode_kept
from .checks import Wrong, close, describe, listed, require_choices
from .costs import with_costs

Batch = tuple[Tensor, ...]
State = dict[str, Tensor]
SECONDS = 10
STEPS = 4
DECAY = 0.1  # it moves a spare layer that is given a gradient of zeros
UNFINISHED = "Expected to have finished reduction"


class Regressor(nn.Module):
    def __init__(self, pooler: bool = False) -> None:
        super().__init__()
        self.encoder = nn.Linear(3, 5)
        if pooler:
            self.pooler = nn.Linear(5, 5)
        self.head = nn.Linear(5, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).tanh())

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(self(x), y)


def task(seed: int, *, pooler: bool = False, masks: bool = False) -> tuple[Regressor, list[list[Batch]]]:
    """A model, and each rank's batches. With masks, each rank has one batch without labels."""
    torch.manual_seed(seed)

    def batch(rank: int, step: int) -> Batch:
        x, y = torch.randn(6, 3), torch.randn(6, 1) + 2 * rank
        labelled = 0 if step == 1 + rank else 2 + (step + 2 * rank) % 4
        return (x, y, torch.randperm(6) < labelled) if masks else (x, y)

    return Regressor(pooler), [[batch(rank, step) for step in range(STEPS + masks)] for rank in (0, 1)]


def loss_on(model: nn.Module, x: Tensor, y: Tensor, known: Tensor | None = None) -> Tensor:
    errors = (model(x) - y).square()
    return errors.mean() if known is None else errors[known].sum() / known.sum().clamp(min=1)


def descend(model: nn.Module, shares: list[list[Batch]], decay: float = 0) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=decay)
    for batches in zip(*shares, strict=True):
        optimizer.zero_grad()
        torch.stack([loss_on(model, *batch) for batch in batches]).mean().backward()
        optimizer.step()


def results_of(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    call = processes.run(function, *arguments, seconds=SECONDS)
    call.show(errors=False)
    try:
        return call.results()
    except Wrong:
        raise
    except Exception as error:
        if not call.culprit:
            raise Wrong(str(error)) from None
        lines = call.culprit.lines
        subject = f"Your line `{lines[-1].text}`" if lines else "Trying out your answer"
        raise Wrong(f"{subject} raised {message_of(error).partition(' This error')[0]}") from None


def compare(trained: Callable[..., State], answer: Any, decay: float = 0, **options: bool) -> None:
    """Run `trained` on both ranks for two tasks, and compare the weights with those of one process."""
    for seed in torch.randint(2**31, (2,)).tolist():
        first, second = results_of(trained, answer, partial(task, seed, **options))
        model, shares = task(seed, **options)
        start = {name: weight.clone() for name, weight in model.state_dict().items()}
        descend(model, shares, decay)
        wanted = model.state_dict()
        if gone := [name for name in wanted if name not in first or name not in second]:
            raise Wrong(f"The model has lost {listed(gone)}, so its saved weights would no longer load.")
        if broken := [name for name in wanted if not (first[name] + second[name]).isfinite().all()]:
            raise Wrong(f"It runs, but there is NaN or infinity in {listed(broken)}.")
        if apart := [name for name in wanted if not close(first[name], second[name], 1e-5)]:
            raise Wrong(f"It runs, but the two ranks end with different values of {listed(apart)}.")
        wrong = [name for name in wanted if not close(first[name] - start[name], wanted[name] - start[name])]
        if still := [name for name in wrong if first[name].equal(start[name])]:
            raise Wrong(f"The ranks agree, but {listed(still)} never moved.")
        if spare := [name for name in wrong if wanted[name].equal(start[name])]:
            raise Wrong(f"After training with weight decay, there are new values in {listed(spare)}.")
        if wrong:
            raise Wrong(
                f"The ranks agree, but on wrong values of {listed(wrong)}. Each step should follow the "
                "average of the two ranks' gradients for that step's batches."
            )


def trained_by(rank: int, train: Any, make: Callable[[], Any]) -> State:
    model, shares = make()
    train(model, shares[rank])
    return model.state_dict()


def wrapped_by(rank: int, wrap: Any, make: Callable[[], Any]) -> State:
    model, shares = make()
    with training_mode_kept(model, "model"):
        wrapped = wrap(model)
    if not isinstance(wrapped, DDP):
        raise Wrong(f"`wrap` should return the model in DDP, but its result is {describe(wrapped)}.")
    descend(wrapped, [shares[rank]], DECAY)
    return wrapped.module.state_dict()


class LostEncoder(Regressor):
    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encoder(x).tanh().detach())


def notices_a_lost_layer(rank: int, wrap: Any) -> bool:
    _, shares = task(0)
    try:
        descend(wrap(LostEncoder(pooler=True)), [shares[rank]])
    except RuntimeError as error:
        if UNFINISHED not in str(error):
            raise
        return True
    return False


def check_pooler(wrap: Any) -> str:
    compare(wrapped_by, wrap, DECAY, pooler=True)
    if not all(results_of(notices_a_lost_layer, wrap)):
        raise Wrong("It trains, but when a `detach()` is put after the encoder, DDP keeps quiet about it.")
    return "Both ranks train as one process would, the pooler is kept, and a lost layer still raises."


class LossWatcher(TorchFunctionMode):
    """Notes whether `backward` is ever called on a loss that is NaN."""

    saw_nan = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.backward and args[0].isnan().any():
            self.saw_nan = True
        return func(*args, **(kwargs or {}))


def costs_on_rank(rank: int, train: Any, masks: bool) -> list[str]:
    """What is amiss with a training loop whose weights end in the right place."""
    model, shares = task(0, masks=masks)
    called: list[nn.Module] = []
    with register_module_forward_pre_hook(lambda module, _: called.append(module)), LossWatcher() as losses:
        train(model, shares[rank])
    costs = []
    if not any(isinstance(module, DDP) for module in called):
        costs.append(
            "the forward pass never goes through the wrapper, so you do its averaging yourself. DDP would "
            "send the gradients in buckets while backward still runs, and would raise if a layer were lost."
        )
    if losses.saw_nan:
        costs.append(
            "the loss of a batch without labels is NaN, the mean of nothing. Its gradients are zeros, but it "
            "spoils any average that you log, and a guard against NaN would skip the step on one rank alone."
        )
    return costs


def check_drift(train: Any) -> str:
    compare(trained_by, train)
    praise = "Both ranks end with the weights that one process gets from all the data."
    return with_costs(praise, results_of(costs_on_rank, train, False)[0])


def check_empty_batch(train: Any) -> str:
    compare(trained_by, train, masks=True)
    praise = "The ranks stay in step through batches without labels, and end with the right weights."
    return with_costs(praise, results_of(costs_on_rank, train, True)[0])


ENDINGS = ("error", "drift", "agree")
PROGRAM = """
net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
{before}
model = DDP(net)
{after}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 8, 2):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""
CHANGES = {
    "a": ("net[0].requires_grad_(False)", ""),
    "b": ("", "net[0].requires_grad_(False)"),
    "c": ("net[0].requires_grad_(False)", "net[0].requires_grad_(True)"),
    "d": ("nn.init.constant_(net[2].bias, rank)", ""),
    "e": ("", "net.append(nn.Linear(1, 1))"),
}


def weights_after(rank: int, before: str, after: str) -> Tensor:
    given = {"torch": torch, "nn": nn, "DDP": DDP, "rank": rank}
    net = run_source(PROGRAM.format(before=before, after=after), given)["net"]
    return nn.utils.parameters_to_vector(net.parameters()).detach()


@cache
def ending_of(case: str) -> str:
    call = processes.run(weights_after, *CHANGES[case])
    if call.culprit and UNFINISHED in call.culprit.message:
        return "error"
    return "agree" if torch.equal(*call.results()) else "drift"


def check_endings(answer: Any) -> str:
    endings = require_choices(answer, CHANGES, ENDINGS)
    if wrong := [case for case in CHANGES if endings[case] != ending_of(case)]:
        raise Wrong(
            f"{len(CHANGES) - len(wrong)} of {len(CHANGES)} are right. Look again at `{wrong[0]}`: which "
            "weights are trainable when DDP wraps the model, and which get a gradient later?"
        )
    return "All five match what two real processes did."


EXERCISES = [
    Exercise(
        name="15-spare-pooler",
        kind="mend",
        starter="""
            def wrap(model):
                return DDP(model)
        """,
        hints=[
            "Which weights does DDP wait for? When does it make that list?",
            "It waits only for those that require a gradient at the moment when you wrap the model.",
        ],
        solution="""
            def wrap(model):
                model.pooler.requires_grad_(False)
                return DDP(model)
        """,
        reason="Frozen before the wrapping, the pooler is not on DDP's list, and is still in the "
        "`state_dict`. DDP goes on checking that every other weight gets a gradient.",
        checker=check_pooler,
    ),
    Exercise(
        name="15-how-it-ends",
        kind="diagnose",
        starter="""
            endings = {  # replace each ... with "error", "drift" or "agree"
                "a": ...,
                "b": ...,
                "c": ...,
                "d": ...,
                "e": ...,
            }
        """,
        hints=[
            "`DDP(net)` does two things, once: it copies rank 0's weights, and it lists the trainable ones.",
            "A listed weight without a gradient is an error. An unlisted weight with one is never averaged.",
        ],
        solution="""
            endings = {"a": "agree", "b": "error", "c": "drift", "d": "agree", "e": "drift"}
        """,
        reason="In `a` the frozen layer is not on DDP's list. In `b` it is, and its gradient never comes. "
        "In `c` and `e` a layer trains that is not on the list, so each rank follows its own gradient. "
        "In `d` the wrapping replaces rank 1's weights with rank 0's.",
        checker=check_endings,
        choices=ENDINGS,
    ),
    Exercise(
        name="15-two-models",
        kind="mend",
        starter="""
            def train(model, batches):
                wrapped = DDP(model)
                optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
                for x, y in batches:
                    optimizer.zero_grad()
                    loss = wrapped.module.loss(x, y)
                    loss.backward()
                    optimizer.step()
        """,
        hints=[
            "What tells DDP that a backward pass is coming, whose gradients it should average?",
            "Only a call of the wrapper does. Predict with `wrapped(x)`, and compute the loss outside.",
        ],
        solution="""
            def train(model, batches):
                wrapped = DDP(model)
                optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
                for x, y in batches:
                    optimizer.zero_grad()
                    loss = F.mse_loss(wrapped(x), y)
                    loss.backward()
                    optimizer.step()
        """,
        reason="`wrapped.module.loss` goes round the wrapper, so nothing was averaged and each rank trained "
        "a model of its own. The forward pass has to go through `wrapped(...)`.",
        checker=check_drift,
    ),
    Exercise(
        name="15-empty-batch",
        kind="transfer",
        starter="""
            def train_on_known(model, batches):
                wrapped = DDP(model)
                optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
                for x, y, known in batches:
                    if not known.any():
                        continue
                    optimizer.zero_grad()
                    loss = (wrapped(x) - y)[known].square().mean()
                    loss.backward()
                    optimizer.step()
        """,
        hints=[
            "While one rank skips a batch, what is the other's backward pass averaged with?",
            "Both ranks must run forward, backward and the step for every batch, even one without labels.",
            "A new `torch.tensor(0.0)` reaches no weight. The sum of no errors is also 0, and has a graph.",
        ],
        solution="""
            def train_on_known(model, batches):
                wrapped = DDP(model)
                optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
                for x, y, known in batches:
                    optimizer.zero_grad()
                    errors = (wrapped(x) - y)[known].square()
                    loss = errors.sum() / max(len(errors), 1)
                    loss.backward()
                    optimizer.step()
        """,
        reason="DDP pairs backward passes in the order that they come. After a skip, it pairs batches of "
        "different steps, and unless the skips even out, one rank is left waiting. A loss of 0 with a graph "
        "gives every weight a gradient of zeros, so the rank takes part.",
        checker=check_empty_batch,
    ),
]
