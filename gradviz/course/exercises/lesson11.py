"""Lesson 11: adapters on a frozen base. The models are tiny and plain PyTorch, so nothing is downloaded."""

from collections import Counter
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradviz

from ..running import recorded_warnings, run_source
from . import Exercise
from .checkpoint_checks import Trial
from .checks import Wrong, listed, require_choices
from .costs import reentrant_checkpoint, tells_costs
from .training_mode import runs_in_training_mode

VOCABULARY, WIDTH = 10, 8

# Source, so that pictures can quote it. Unlike LoRA's, lora_B starts at random, so no gradient is zero.
LIBRARY = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 8 * WIDTH), nn.Tanh(), nn.Linear(8 * WIDTH, WIDTH))
        self.lora_A = nn.Linear(WIDTH, 2, bias=False)
        self.lora_B = nn.Linear(2, WIDTH, bias=False)

    def forward(self, h):
        return h + self.mlp(h + self.lora_B(self.lora_A(h)))


class LanguageModel(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens):
        h = self.embed(tokens)
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=True) if self.training else block(h)
        return self.head(h)
"""


def language_model(depth: int) -> Any:
    given = {
        "nn": nn,
        "checkpoint": checkpoint,
        "VOCABULARY": VOCABULARY,
        "WIDTH": WIDTH,
        "__name__": "library",
    }
    return run_source(LIBRARY, given, "library")["LanguageModel"](depth)


def adapters_only(model: nn.Module) -> nn.Module:
    for name, weight in model.named_parameters():
        weight.requires_grad_("lora_" in name)
    return model


def check_fixed_library(prepare: Any) -> str:
    model = language_model(depth=4)
    trial = Trial(model, lambda _, tokens: model(tokens), lambda twin, tokens: twin(tokens), "tokens")
    adapters_only(trial.twin).eval()
    blocks, weights = list(model.blocks), dict(model.named_parameters())
    prepare(model)

    changed = "The model's output has changed. It should be the same as before."
    memory = trial.step(torch.randint(VOCABULARY, (256,)), changed)
    trial.step(torch.randint(VOCABULARY, (256,)), changed)
    memory.require_less_held()

    runs: Counter[nn.Module] = Counter()
    for block in blocks:
        block.mlp.register_forward_pre_hook(lambda mlp, _: runs.update([mlp]))
    with runs_in_training_mode(blocks[0], "blocks.0"):
        trial.step(torch.randint(VOCABULARY, (16,)), changed)
    if once := [f"blocks.{index}" for index, block in enumerate(blocks) if runs[block.mlp] < 2]:
        raise Wrong(f"The gradients are right, but there is no longer a checkpoint on {listed(once)}.")
    if zeroed := [
        name for name, weight in weights.items() if "lora_" not in name and weight.grad is not None
    ]:
        raise Wrong(
            f"The `.grad` of {listed(zeroed)} should stay `None`. Weight decay moves a weight even when its "
            "gradient is all zeros."
        )
    return (
        "For three steps, every adapter gets the right gradient and no other weight gets one. "
        "The checkpoints are on."
    )


PROGRAM = """
h = model.embed(tokens)
for block, reentrant in zip(model.blocks, kinds):
    if reentrant is None:
        h = block(h)
    else:
        h = checkpoint(block, h, use_reentrant=reentrant)
loss = model.head(h).var()
"""
# Each edit: the line to run before the program, and the one to run after it.
EDITS = {
    "unfreeze head": ("model.head.requires_grad_()", ""),
    "unfreeze embed": ("model.embed.requires_grad_()", ""),
    "unfreeze all of blocks.0": ("model.blocks[0].requires_grad_()", ""),
    "no checkpoint on blocks.0": ("kinds[0] = None", ""),
    "no checkpoint on blocks.1": ("kinds[1] = None", ""),
    "use_reentrant=False on blocks.0": ("kinds[0] = False", ""),
    "loss.requires_grad_()": ("", "loss.requires_grad_()"),
}


def run_program(before: str = "", after: str = "") -> dict[str, Any]:
    variables = {
        "model": adapters_only(language_model(depth=4)),
        "tokens": torch.randint(VOCABULARY, (5,)),
        "kinds": [True, True, None, True],
        "checkpoint": checkpoint,
    }
    with recorded_warnings():
        return run_source(f"{before}{PROGRAM}{after}\nloss.backward()".strip(), variables)


def half_trained() -> gradviz.Picture:
    with gradviz.trace() as run:
        variables = run_program()
    return run.draw(variables["loss"], variables["model"], depth=0)


def mends(edit: str) -> bool:
    model = run_program(*EDITS[edit])["model"]
    return all(weight.grad is not None for name, weight in model.named_parameters() if "lora_" in name)


VERDICTS = (True, False)


def check_edits(answer: Any) -> str:
    verdicts = require_choices(answer, EDITS, VERDICTS)
    wrong = [edit for edit in EDITS if verdicts[edit] != mends(edit)]
    if wrong:
        raise Wrong(
            f"{len(EDITS) - len(wrong)} of {len(EDITS)} are right. Look again at `{wrong[0]}`: after that "
            "edit, is there still a reentrant checkpoint whose input needs no gradient?"
        )
    return "All seven match what PyTorch did after each edit."


@tells_costs(reentrant_checkpoint)
def check_projector(read_image: Any) -> str:
    projector = nn.Linear(5, WIDTH)
    blocks = nn.Sequential(*language_model(depth=12).blocks).requires_grad_(False)

    def answer(_: Any, features: torch.Tensor) -> Any:
        h = read_image(projector, blocks, features)
        if thawed := [f"blocks.{name}" for name, weight in blocks.named_parameters() if weight.requires_grad]:
            raise Wrong(f"The blocks should stay frozen, but {listed(thawed)} would now train.")
        return h

    model = nn.ModuleDict({"projector": projector, "blocks": blocks})
    trial = Trial(model, answer, lambda twin, features: twin.blocks(twin.projector(features)), "features")
    changed = "The output has changed. It should still go through the projector and each block."
    memory = trial.step(torch.randn(64, 5), changed)
    trial.step(torch.randn(64, 5, requires_grad=True), changed)
    memory.require_lower_peak()
    return (
        "The right gradients pass through the frozen blocks, and the peak is "
        f"{memory.peak / memory.plain_peak:.0%} of that with no checkpoint."
    )


EXERCISES = [
    Exercise(
        name="11-fixed-library",
        kind="mend",
        starter="""
            def prepare(model):
                for name, weight in model.named_parameters():
                    weight.requires_grad_("lora_" in name)
                model.head.requires_grad_(True)  # stops the error
        """,
        hints=[
            "The head comes after the blocks. What decides whether the first checkpoint is in the graph?",
            "The output of `model.embed` has to need a gradient, although its weight stays frozen.",
            "A forward hook on `model.embed` is handed that output in every forward pass.",
        ],
        solution="""
            def prepare(model):
                for name, weight in model.named_parameters():
                    weight.requires_grad_("lora_" in name)
                model.embed.register_forward_hook(lambda module, inputs, output: output.requires_grad_())
        """,
        reason="The hook makes the first block's input a leaf that needs a gradient, which puts that block "
        "in the graph, and so each one after it. The gradient stops there: the embedding stays frozen.",
        checker=check_fixed_library,
    ),
    Exercise(
        name="11-which-edit",
        kind="diagnose",
        starter="""
            mends_it = {  # replace each ... with True or False
                "unfreeze head": ...,
                "unfreeze embed": ...,
                "unfreeze all of blocks.0": ...,
                "no checkpoint on blocks.0": ...,
                "no checkpoint on blocks.1": ...,
                "use_reentrant=False on blocks.0": ...,
                "loss.requires_grad_()": ...,
            }
        """,
        hints=[
            "`blocks.3` has a reentrant checkpoint, and its adapter learns. What does its input have?",
            "The graph begins at the first trainable weight that autograd can see, and goes on from there. "
            "It cannot see a weight inside a reentrant checkpoint.",
        ],
        solution="""
            mends_it = {
                "unfreeze head": False,
                "unfreeze embed": True,
                "unfreeze all of blocks.0": False,
                "no checkpoint on blocks.0": True,
                "no checkpoint on blocks.1": False,
                "use_reentrant=False on blocks.0": True,
                "loss.requires_grad_()": False,
            }
        """,
        reason="The graph must begin in `blocks.0` or before it, and then every later checkpoint has an "
        "input that needs a gradient. Unfreezing inside the first checkpoint is hidden from autograd, and "
        "the other three edits come too late. Unfreezing `embed` works, but gives up a frozen weight.",
        checker=check_edits,
        choices=VERDICTS,
        exhibit=half_trained,
    ),
    Exercise(
        name="11-projector",
        kind="transfer",
        starter="""
            def read_image(projector, blocks, features):
                h = projector(features)
                with torch.no_grad():  # the blocks are frozen anyway
                    for block in blocks:
                        h = block(h)
                return h
        """,
        hints=[
            "The projector comes before the blocks. Which way must its gradient travel from the loss?",
            "A frozen layer passes a gradient on to its input. Under `no_grad` it passes on nothing.",
            "Without `no_grad` the blocks keep their intermediate results. What else can drop those?",
        ],
        solution="""
            def read_image(projector, blocks, features):
                h = projector(features)
                for block in blocks:
                    h = checkpoint(block, h, use_reentrant=False)
                return h
        """,
        reason="Freezing says that a layer's weights need no gradient; `no_grad` says that nothing before it "
        "gets one either. So `no_grad` suits frozen layers that come before everything trainable. For those "
        "that come after, save the memory with checkpoints.",
        checker=check_projector,
    ),
]
