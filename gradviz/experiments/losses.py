"""Experiments on the loss: how low it can go, whether it has a bottom at all, and what it leaves out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..record.measurements import DominantTerm, Floor, MissingLog, Plot, Runaway, UnusedTerm
from .lab import Change, Lab, helps, number
from .tape import Call, Constant, Edits, Node, Tape, Values, ancestors, replay, skip

SEARCH_STEPS = 60
MOST_SUSPECTS = 8


def floor(lab: Lab, *, is_local: bool = False) -> Floor | None:
    """Set the model's output freely. If the loss stays high, find the call that holds it up.

    A local floor is one that the gradient cannot lead out of, starting from the model's present output.
    """
    tape, values = lab.tape, lab.values(lab.tape)
    loss = number(values[tape.loss])
    if not tape.head or not 0 < loss < math.inf:
        return None
    present: Values = {node: values[node] for node in tape.outputs}
    # From small positive numbers, no activation is saturated or dead.
    fresh: Values = {node: 0.01 + 0.01 * torch.rand_like(output) for node, output in present.items()}
    start, enough = present if is_local else fresh, (0.5 if is_local else 0.3) * loss
    curve = _descend(tape, values, start, enough=enough)
    if curve[-1] < enough or curve[-1] == math.inf:
        return None
    lowest = min(curve[-1], _descend(tape, values, present, enough=enough)[-1])
    best = None
    for suspect, edits, freed in _suspects(tape, values, lowest):
        mended = _descend(tape, values, start | freed, edits, enough=-0.01 * loss)
        # Far below zero, the call was a part of the loss's own definition.
        if (
            -0.01 * loss
            <= mended[-1]
            < min(0.7 * lowest, lowest - enough, best.freed - 0.1 * loss if best else math.inf)
        ):
            curves = {"as it is": list(enumerate(curve)), "mended": list(enumerate(mended))}
            plot = Plot("The loss while the model's output is set freely", "step of the search", curves)  # type: ignore[arg-type]
            best = replace(suspect, freed=max(mended[-1], 0.0), is_local=is_local, plot=plot)
    return best


def _suspects(tape: Tape, values: Values, lowest: float) -> Iterator[tuple[Floor, Edits, Values]]:
    """Each way to mend one call of the head: its edit, and the further tensors that it sets free."""
    live = {*tape.outputs, *tape.head}
    targets = [n for n in tape.constants if n not in tape.model and not (n.attribute or n.is_buffer)]
    for_all_samples = {(), *(node.shape[-1:] for node in tape.outputs if node.shape and len(node.shape) > 1)}
    # Once the targets have come in, a call is a part of the loss's own definition. A mask is no target.
    compared = tape.downstream(
        node
        for node in targets
        if node.tensor.dtype is not torch.bool
        and not (node.tensor.is_floating_point() and node.shape in for_all_samples)
    )
    # An edit changes every call of one name on one line, such as both squares in a Normal's `log_prob`.
    in_definition = {call.place for call in tape.head if call in compared}
    suspects: dict[object, tuple[Floor, Edits, Values]] = {}
    for call in tape.head:
        found = partial(Floor, stack=call.stack, op=call.name, floor=lowest, freed=lowest)
        shapes = tuple(parent.shape for parent in call.parents[:2] if parent.shape)
        if len(shapes) == 2 and _broadcast_needlessly(*shapes):
            suspects[call.place] = found(mended_by="reshaping", shapes=shapes), {call.place: _reshaped}, {}
        elif call.place not in in_definition and call.can_be_skipped and call.parents[0] in live:
            suspects[call.place] = found(mended_by="skipping"), {call.place: skip}, {}
            if _is_probability(values[call]):  # the loss may take nothing else, so try each on its own
                suspects[call.place, "sigmoid"] = found(mended_by="sigmoid"), {call.place: _sigmoid}, {}
        for node in call.parents:
            if isinstance(node, Constant) and node.attribute and node.tensor.is_floating_point():
                suspects[node] = (
                    found(mended_by="training", attribute=node.attribute),
                    {},
                    {node: values[node]},
                )
    # Of two that do about as well, the earlier counts. One that keeps every call is the smaller change.
    order = ("reshaping", "training", "skipping", "sigmoid")
    yield from sorted(suspects.values(), key=lambda one: order.index(one[0].mended_by))[:MOST_SUSPECTS]


def _broadcast_needlessly(left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    """Whether two tensors of as many numbers, such as (N, 1) and (N,), broadcast to a larger one."""
    try:
        return math.prod(left) == math.prod(right) < math.prod(torch.broadcast_shapes(left, right))
    except (RuntimeError, ValueError):
        return False


def _is_probability(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and bool(((tensor >= 0) & (tensor <= 1)).all())


def _sigmoid(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0].sigmoid()


def _reshaped(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(args[0], args[1].reshape(args[0].shape), *args[2:], **kwargs)


def _descend(
    tape: Tape, values: Values, start: Values, edits: Edits | None = None, *, enough: float
) -> list[float]:
    """Minimise the loss over the tensors in `start`. Gives the lowest loss so far, after each step.

    This is Rprop. It follows only the gradient's sign, so it needs no learning rate and crosses plateaus.
    """
    free = {node: tensor.to(torch.float32, copy=True).requires_grad_() for node, tensor in start.items()}
    sizes = [torch.full_like(tensor, 0.1) for tensor in free.values()]
    signs = [torch.zeros_like(tensor) for tensor in free.values()]
    curve = [math.inf]
    while len(curve) <= SEARCH_STEPS and curve[-1] >= enough:
        try:
            given = {node: tensor.to(start[node].dtype) for node, tensor in free.items()}
            loss = replay(tape.head, values | given, edits)[tape.loss]
            gradients = torch.autograd.grad(loss, list(free.values()), materialize_grads=True)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError, ValueError):  # the loss refuses such values, or such shapes
            break
        curve.append(min(curve[-1], number(loss)))
        for tensor, gradient, size, sign in zip(free.values(), gradients, sizes, signs, strict=True):
            new = gradient.nan_to_num().sign()
            turned = new * sign < 0
            size *= torch.where(turned, 0.5, 1 + 0.4 * (new * sign))
            sign.copy_(new.masked_fill(turned, 0))
            tensor.detach().sub_(size * sign)
    return curve[1:] or curve


def runaway(lab: Lab) -> Runaway | None:
    """Move the weights further along the way that training took them, and see if the loss has a bottom."""
    real = [sum(number(tape.real_loss) for tape in step.tapes) for step in lab.steps]
    if lab.takes_turns or not (
        lab.end < 0 and real[-1] < -3 * abs(real[0]) and lab.end < -3 * abs(lab.start)
    ):
        return None
    curve = [(0.0, lab.start), (1.0, lab.end)]
    for times in (2.0, 4.0):
        curve.append((times, lab.loss(lab.along_the_run(times))))
        if not curve[-1][1] < 1.5 * curve[-2][1]:
            return None
    plot = Plot("The loss along the way that the weights took", "1 is where training ended", {"loss": curve})
    stack = lab.tape.loss.stack
    return Runaway(
        stack=stack,
        start=lab.start,
        end=lab.end,
        further=curve[-1][1],
        plot=plot,
    )


def missing_log(lab: Lab) -> MissingLog | None:
    """If a negative loss is handed probabilities, train on their logarithms. The loss as it is judges."""
    if lab.end >= 0 or lab.why_not_retrain:
        return None
    tape, values = lab.tape, lab.values(lab.tape)
    call = next((call for call in tape.head if call.can_be_skipped and _is_probability(values[call])), None)
    if call is None:
        return None
    start: Values = {node: torch.zeros_like(values[node]) for node in tape.outputs}
    bottom = _descend(tape, values, start, enough=-math.inf)[-1] * len(lab.steps[-1].tapes)
    if not lab.end - bottom > 0.25 * (lab.start - bottom) > 0:
        return None
    retraining = lab.retrain(Change(edits={call.place: _logarithm}, test_edits={}), "trained on logarithms")
    if not retraining.changed_loss - bottom < 0.85 * (min(lab.end, retraining.unchanged_loss) - bottom):
        return None
    return MissingLog(stack=call.stack, op=call.name, retraining=retraining)


def _logarithm(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs).clamp_min(1e-30).log()


def unused_term(lab: Lab) -> UnusedTerm | None:
    """Find a term that was combined with the loss, that no backward pass used, and that did not fall."""
    step = lab.steps[-1]
    used = {node for tape in step.tapes for node in tape.nodes}
    for total in step.scalars:
        tape = next((tape for tape in step.tapes if tape.loss in ancestors([total])), None)
        if lab.takes_turns or tape is None or total in used or tape.loss is total:
            continue
        for term in total.parents:
            own = Tape(term, tape.real_loss, tape.stack)
            if term in used or tape.loss in own.nodes or not _can_replay(term, own):
                continue
            start, end = (number(lab.values(own, weights)[term]) for weights in (lab.first, lab.latest))
            if set(own.weights) & set(lab.weights) and end > 0.8 * start > 0:
                return UnusedTerm(stack=total.stack, backward=tape.stack, start=start, end=end)
    return None


def dominant_term(lab: Lab) -> DominantTerm | None:
    """Where the loss is a sum, train on each part alone. The other part may be what holds it up."""
    if not lab.is_blind:
        return None
    values = lab.values(lab.tape)
    for total in [call for call in reversed(lab.tape.calls) if _adds_two_terms(call, values)][:1]:
        for kept in (0, 1):
            if not _has_targets(total.parents[kept], lab.tape):
                continue  # a penalty is easily lowered, and is not what the program is after
            edits = {total.place: partial(_argument, kept)}
            retraining = lab.retrain(Change(edits=edits), "that term alone", Change(test_edits=edits))
            if helps(retraining, 0.8):
                return DominantTerm(stack=total.stack, is_second=kept == 0, retraining=retraining)
    return None


def _adds_two_terms(call: Call, values: Values) -> bool:
    terms = [values[p] for p in call.parents if isinstance(p, Call) and p.has_gradient and p.shape == ()]
    return len(terms) == 2 and call.parents == call.args and bool(values[call] == terms[0] + terms[1])


def _has_targets(term: Node, tape: Tape) -> bool:
    calls = set(tape.head).intersection(ancestors([term]))
    return any(
        parent not in tape.from_parameters and parent.shape for call in calls for parent in call.parents
    )


def _argument(index: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[index]


def _can_replay(term: Node, tape: Tape) -> bool:
    known = all(isinstance(node, Call | Constant) or node in tape.weights for node in tape.nodes)
    return isinstance(term, Call) and term.has_gradient and known and all(w.copies for w in tape.weights)
