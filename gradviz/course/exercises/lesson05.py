"""Lesson 05: frozen weights, and the three kinds of checkpoint."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from . import Exercise
from .checkpoint_checks import Memory, Trial
from .checks import Wrong, listed, require_choices
from .costs import reentrant_checkpoint, tells_costs
from .training_mode import runs_in_training_mode


class Recompute(torch.autograd.Function):
    """The lesson's home-made checkpoint, which fails on a frozen weight."""

    @staticmethod
    def forward(ctx: Any, block: nn.Module, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.block, ctx.weights = block, weights
        ctx.save_for_backward(x)
        return block(x)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            output = ctx.block(x)
        return None, *torch.autograd.grad(output, [x, *ctx.weights], grad_output)


class RecomputeTrainable(Recompute):
    """The same, mended."""

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            output = ctx.block(x)
        inputs = [x, *ctx.weights]
        grads = iter(torch.autograd.grad(output, [t for t in inputs if t.requires_grad], grad_output))
        return None, *[next(grads) if t.requires_grad else None for t in inputs]


def shallow_model() -> nn.Module:
    encoder = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4))
    model = nn.Sequential(OrderedDict(encoder=encoder, final=nn.LayerNorm(4), head=nn.Linear(4, 1)))
    # A weight of the model's own, in no layer: a loop over the innermost modules misses it.
    model.register_parameter("position", nn.Parameter(torch.randn(4)))
    return model


def deep_model() -> nn.Module:
    """Its names mislead, and it has other kinds of norm."""
    inner = nn.ModuleDict({"scale": nn.LayerNorm([2, 3]), "norm": nn.BatchNorm1d(6), "out": nn.Linear(6, 6)})
    inner.register_parameter("gate", nn.Parameter(torch.randn(6)))
    stage = nn.Sequential(nn.GroupNorm(2, 6), nn.Sequential(inner))
    return nn.ModuleDict({"embed": nn.Embedding(5, 6), "stages": nn.ModuleList([stage, nn.LayerNorm(6)])})


def require_only_norms(train_only_norms: Any, model: nn.Module) -> None:
    before = {name: nn.init.normal_(weight).detach().clone() for name, weight in model.named_parameters()}
    norms = [name for name in before if type(model.get_submodule(name.rpartition(".")[0])) is nn.LayerNorm]
    train_only_norms(model)

    weights = dict(model.named_parameters())
    if weights.keys() != before.keys() or not all(torch.equal(weights[n], before[n]) for n in before):
        raise Wrong(
            "It should change only which weights are trainable, and keep the layers and their values."
        )
    if not all(module.training for module in model.modules()):
        raise Wrong("It should change only which weights are trainable. `eval()` does not freeze a weight.")
    if frozen := [name for name in norms if not weights[name].requires_grad]:
        raise Wrong(f"It runs, but {listed(frozen)} should be trainable, and would get no gradient.")
    if thawed := [name for name in weights if name not in norms and weights[name].requires_grad]:
        raise Wrong(f"Every `nn.LayerNorm` is trainable, but {listed(thawed)} should be frozen.")


def check_only_norms(train_only_norms: Any) -> str:
    for model in (shallow_model(), deep_model()):
        require_only_norms(train_only_norms, model)
        try:
            require_only_norms(train_only_norms, model)
        except Wrong as wrong:
            raise Wrong(f"On a second call with the same model: {wrong}") from None
    return "In two models, each `nn.LayerNorm` is trainable at every depth, and everything else is frozen."


OUTCOMES = ("error", "gradient", "nothing")
LINES = {
    "A": "checkpoint(block, frozen(x), use_reentrant=True)",
    "B": "frozen(checkpoint(block, learning(x), use_reentrant=True))",
    "C": "learning(x) + checkpoint(block, x, use_reentrant=True)",
    "D": "frozen(checkpoint(block, frozen(x), use_reentrant=False))",
    "E": "Recompute.apply(block, learning(x), *block.parameters())",
    "F": "Recompute.apply(block, x, *block.attention.parameters())",
    "G": "Recompute.apply(block, learning(x))",
}
QUESTIONS = {
    "use_reentrant=True": "does the checkpoint's input need a gradient? If not, has `out` any other graph?",
    "use_reentrant=False": "does this kind of checkpoint hide anything? Does a frozen layer stop a gradient?",
    "Recompute": "which weights are its arguments? Its `backward` asks about those, and only those.",
}


def outcome_of(line: str) -> str:
    mlp, attention, frozen, learning = (nn.Linear(3, 3) for _ in range(4))
    variables = {
        "block": nn.Sequential(OrderedDict(mlp=mlp.requires_grad_(False), attention=attention)),
        "frozen": frozen.requires_grad_(False),
        "learning": learning,
        "x": torch.randn(2, 3),
        "checkpoint": checkpoint,
        "Recompute": Recompute,
    }
    try:
        eval(line, variables).sum().backward()
    except RuntimeError:
        return "error"
    return "nothing" if attention.weight.grad is None else "gradient"


def check_outcomes(answer: Any) -> str:
    outcomes = require_choices(answer, LINES, OUTCOMES)
    wrong = [letter for letter, line in LINES.items() if outcomes[letter] != outcome_of(line)]
    if wrong:
        question = next(text for kind, text in QUESTIONS.items() if kind in LINES[wrong[0]])
        raise Wrong(
            f"{len(LINES) - len(wrong)} of {len(LINES)} are right. Look again at {wrong[0]}: {question}"
        )
    return "All seven match what PyTorch did with each line."


@tells_costs(reentrant_checkpoint)
def check_long_sequence(last_state: Any) -> str:
    cell = nn.GRUCell(3, 8)
    with torch.no_grad():
        cell.bias_hh[8:16] = 3  # the update gate: a long memory, so that the first chunk matters

    def unchunked(model: Any, sequence: Tensor) -> Tensor:
        h = torch.zeros(sequence.shape[1], 8)
        for x in sequence:
            h = model.cell(x, h)
        return h

    model = nn.ModuleDict({"cell": cell})
    trial = Trial(model, lambda _, sequence: last_state(cell, sequence), unchunked, "sequence")

    def step(length: int, batch: int, needs_gradient: bool = False) -> Memory:
        return trial.step(
            torch.randn(length, batch, 3, requires_grad=needs_gradient),
            f"It does not return the state after the whole sequence of {length} steps, starting from zeros.",
        )

    step(12, batch=4)  # short, so that a picture of it can be read
    memory = step(43, batch=32)
    step(20, batch=4, needs_gradient=True)
    step(3, batch=2)
    last_state(cell.requires_grad_(False), torch.randn(12, 2, 3, requires_grad=True))
    if any(weight.requires_grad for weight in cell.parameters()):
        raise Wrong("Given a frozen `cell`, it unfreezes weights. They should stay frozen.")
    memory.require_lower_peak()
    return (
        f"The gradients are right at four lengths, and the peak is {memory.peak / memory.plain_peak:.0%} of "
        "that with no checkpoint."
    )


@tells_costs(reentrant_checkpoint)
def check_noisy_block(denoise: Any) -> str:
    net = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 4))
    seed = int(torch.randint(2**31, ()))
    generator, twin_generator = (torch.Generator().manual_seed(seed) for _ in range(2))

    def answer(_: Any, x: Tensor) -> Any:
        before, random_state = x.detach().clone(), torch.get_rng_state()
        with runs_in_training_mode(net, "net"):
            output = denoise(net, x, generator)
        if not torch.equal(x, before):
            raise Wrong("It writes over the caller's `x`, so the clean data are lost.")
        if not torch.equal(torch.get_rng_state(), random_state):
            raise Wrong("It changes the global random state. The noise should be drawn from `generator`.")
        return output

    trial = Trial(
        nn.ModuleDict({"net": net}),
        answer,
        lambda twin, x: twin.net(x + torch.randn(x.shape, generator=twin_generator)),
        "x",
    )
    first = "The output has changed. It should be `net(x + noise)`, with the noise drawn from `generator`."
    later = "The output differs. Each step should use the generator's next draw, and move it on by one draw."
    memory = trial.step(torch.randn(256, 4), first)
    trial.step(torch.randn(256, 4), later)
    trial.step(torch.randn(64, 4, requires_grad=True), later)
    memory.require_less_held()
    return (
        "For three steps, the outputs and the gradients equal those without a checkpoint, and it holds less "
        "than half the memory after forward."
    )


EXERCISES = [
    Exercise(
        name="05-only-norms",
        kind="mend",
        starter="""
            def train_only_norms(model):
                for module in model.modules():
                    if not isinstance(module, nn.LayerNorm):
                        module.requires_grad_(False)
        """,
        hints=[
            "Which module does `model.modules()` yield first, and what does freezing it freeze?",
            "Nothing here ever unfreezes a weight. Freeze the whole model, then look for the norms.",
        ],
        solution="""
            def train_only_norms(model):
                model.requires_grad_(False)
                for module in model.modules():
                    if isinstance(module, nn.LayerNorm):
                        module.requires_grad_(True)
        """,
        reason="`requires_grad_` acts on everything inside a module, and the norms' parents are not norms. "
        "With all the freezing done first, nothing can undo the unfreezing, whatever the order of the loop.",
        checker=check_only_norms,
    ),
    Exercise(
        name="05-what-happens",
        kind="diagnose",
        starter="""
            outcomes = {  # replace each ... with "error", "gradient" or "nothing"
                "A": ...,
                "B": ...,
                "C": ...,
                "D": ...,
                "E": ...,
                "F": ...,
                "G": ...,
            }
        """,
        hints=[
            "For a reentrant checkpoint, ask whether its input needs a gradient. If not, the block is left "
            "out of the graph, and it is an error only if `out` then has no graph at all.",
            "`Recompute.backward` asks `autograd.grad` about the weights that were passed to `apply`. Is one "
            "of them frozen? Is the attention's among them?",
            "The widget can set up A, B, D and E. A frozen layer passes a gradient on to what is before it.",
        ],
        solution="""
            outcomes = {
                "A": "error",
                "B": "gradient",
                "C": "nothing",
                "D": "gradient",
                "E": "error",
                "F": "gradient",
                "G": "nothing",
            }
        """,
        reason="In A and C the reentrant checkpoint's input needs no gradient, so the block is left out; in "
        "C the other term hides that. In B it needs one, and D hides nothing. `Recompute` differentiates the "
        "weights that it is given: a frozen one in E, just the right ones in F, and none in G.",
        checker=check_outcomes,
        choices=OUTCOMES,
    ),
    Exercise(
        name="05-long-sequence",
        kind="transfer",
        starter="""
            def last_state(cell, sequence):
                def run_chunk(chunk, h):
                    for x in chunk:
                        h = cell(x, h)
                    return h

                h = sequence.new_zeros(sequence.shape[1], cell.hidden_size)
                *early, last = sequence.split(10)
                for chunk in early:
                    h = checkpoint(run_chunk, chunk, h, use_reentrant=True)
                return run_chunk(last, h)  # backward starts here, so a checkpoint would gain nothing
        """,
        hints=[
            "Look at the first checkpoint. Does `chunk` need a gradient? Does `h`? Then does the next `h`?",
            "Only the last chunk is in the graph. It uses the same weights, so they do get a gradient, but "
            "the earlier steps' share of it is missing.",
            "Use the kind of checkpoint that hides nothing, or make the first `h` need a gradient.",
        ],
        solution="""
            def last_state(cell, sequence):
                def run_chunk(chunk, h):
                    for x in chunk:
                        h = cell(x, h)
                    return h

                h = sequence.new_zeros(sequence.shape[1], cell.hidden_size)
                *early, last = sequence.split(10)
                for chunk in early:
                    h = checkpoint(run_chunk, chunk, h, use_reentrant=False)
                return run_chunk(last, h)
        """,
        reason="Neither the data nor the first state needs a gradient, so the first reentrant checkpoint was "
        "left out of the graph, and with it each one after. The cell learned from the last chunk alone. "
        "With shared weights, a `.grad` that is not `None` can still be incomplete.",
        checker=check_long_sequence,
    ),
    Exercise(
        name="05-noisy-block",
        kind="transfer",
        starter="""
            def denoise(net, x, generator):
                def noisy(x):
                    noise = torch.randn(x.shape, generator=generator)
                    return net(x + noise)

                return checkpoint(noisy, x, use_reentrant=False)
        """,
        hints=[
            "How many times does `noisy` run in one training step? Does it draw the same noise each time?",
            "A checkpoint rewinds PyTorch's global random state for the second run, so dropout is safe. It "
            "knows nothing of your own generator, or of Python's and NumPy's.",
            "Draw the noise once, outside the checkpoint.",
        ],
        solution="""
            def denoise(net, x, generator):
                noise = torch.randn(x.shape, generator=generator)
                return checkpoint(net, x + noise, use_reentrant=False)
        """,
        reason="Backward ran `noisy` again and drew new noise, so it used the intermediate results of "
        "another input. A checkpointed function must do the same thing twice: draw the noise outside it.",
        checker=check_noisy_block,
    ),
]
