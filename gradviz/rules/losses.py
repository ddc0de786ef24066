"""Nothing is raised, but the loss, or one term of it, does not teach what it seems to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..analysis.cuts import Blockage, blockages, first_blockage, is_constant_anyway, is_recorded_gradient
from ..analysis.naming import listed, quoted
from ..analysis.study import Study
from ..analysis.terms import by_expression, is_one_number, summands_of
from ..record import BackwardPass, Cut, Saves, Value, graph_of, leaves_of, upstream
from .catalogue import watches
from .cuts import GRAPH_CUT, explain_cut
from .finding import Finding


@watches
def reaches_no_weight(study: Study) -> Iterator[Finding]:
    """The loss lost its graph, and `requires_grad_()` has hidden the error."""
    for backward in study.passes:
        loss, leaves = backward.roots[0], leaves_of(backward.roots)
        if not leaves or not all(leaf.is_rewrap and not leaf.is_parameter for leaf in leaves):
            continue
        blockage = first_blockage([loss], lambda leaf: leaf.is_trained)
        if blockage := blockage or first_blockage([loss], lambda leaf: not leaf.is_rewrap):
            consequence = (
                "Making the result require a gradient again hides the error, "
                f"but nothing reaches {listed(blockage.leaves)}."
            )
            yield explain_cut(blockage, consequence, backward.roots, backward.stack)
        elif loss.leaf and not study.training.steps:
            why = (
                f"{quoted(loss)} had no graph, and this line makes it a leaf. "
                "Backward stops there and trains nothing."
            )
            fix = "Do not make it require a gradient. Backward then raises, and that error shows the cause."
            yield GRAPH_CUT(
                loss.leaf.requires_grad_set_at, why, surfaced=backward.stack, roots=[loss], fix=fix
            )


@watches
def dead_terms(study: Study) -> Iterator[Finding]:
    """A term was computed from trained weights, and is added to the loss without its graph."""
    for backward in study.passes:
        loss, graph = backward.roots[0], set(graph_of(backward.roots))
        has_rewrap = any(value.leaf and value.leaf.is_rewrap for value in graph)
        without_graph = [
            term
            for term in summands_of(loss)
            if term.lost_graph
            or (has_rewrap and term.requires_grad and all(leaf.is_rewrap for leaf in leaves_of([term])))
        ]
        for terms in by_expression(without_graph):
            term = terms[0]
            if term.lost_graph and _has_a_graph_at_other_steps(study, term):
                continue
            # A check that always adds zero, such as of a distribution's support, needs no slope.
            adds_zero = term.shape is not None and term.lost_graph
            adds_zero = adds_zero and term.line not in study.training.nonzero_constants
            for blockage in blockages(terms):
                is_check = adds_zero and blockage.cut.cut is Cut.DISCRETE
                if not is_check and _was_meant_to_train(blockage, graph, backward):
                    consequence = (
                        f"So the term {quoted(term)} changes the value of {quoted(loss)}, "
                        "but not its gradient."
                    )
                    yield explain_cut(blockage, consequence, backward.roots, backward.stack, weights=())
                    break


def _has_a_graph_at_other_steps(study: Study, term: Value) -> bool:
    recent = study.record.recent(study.training.began)
    return bool(term.line) and any(
        v.line is term.line and v.op == term.op and v.requires_grad for v in recent
    )


def _was_meant_to_train(blockage: Blockage, graph: set[Value], backward: BackwardPass) -> bool:
    cut, sources = blockage.cut, blockage.cut.cut_from()
    if not any(leaf.is_trained or leaf.last_pass for leaf in blockage.leaves):
        return False
    if cut.cut is Cut.GRADIENT:
        return True
    if cut.step < backward.step or any(s.freed_by and s.freed_by is not backward for s in sources):
        return False  # a baseline from earlier steps, or a loss that has had its own backward
    # A number that is in the loss both with and without its graph is a straight-through trick.
    # Its derivative is another quantity, so the search ends at one.
    behind = upstream(sources, lambda value: () if is_recorded_gradient(value) else value.next_values())
    return not any(value in graph and not value.leaf and is_one_number(value) for value in behind)


@watches
def constant_derivative(study: Study) -> Iterator[Finding]:
    """A derivative of the model is added into the loss as a constant, as in a physics loss.

    One that goes through a weight again, only scales something, or moves the very tensor that it is the
    gradient of, is meant to be constant.
    """
    differentiated = _differentiated_inputs(study)

    def parts(value: Value) -> Iterable[Value]:
        if any(parent.leaf and parent.leaf.is_parameter for parent in value.parents):
            return ()
        if not value.requires_grad or value.saves is Saves.NOTHING:  # a constant, or a sum
            is_nudge = len(value.parents) > 1 and not differentiated.isdisjoint(value.parents)
            return () if value.cut or is_constant_anyway(value) or is_nudge else value.parents
        compares = value.saves is Saves.VARIABLES and is_one_number(value)  # such as `mse_loss`
        return [
            parent
            for parent in value.parents
            if parent.requires_grad or (compares and not is_one_number(parent))
        ]

    for backward in study.passes if differentiated else ():
        for cut in upstream(backward.roots, parts):
            owner = cut.storage.gradient_of if cut.storage else None  # if it was read from a `.grad`
            is_asked_for = owner is None or owner.value in differentiated
            if cut.cut is Cut.GRADIENT and is_asked_for and cut.step == backward.step:
                in_both = set(leaves_of(backward.roots)).intersection(leaves_of(cut.parents))
                if leaves := [x for x in study.weights if x in in_both and (x.is_parameter or x.is_trained)]:
                    consequence = (
                        f"So the loss treats it as a constant, and {listed(leaves)} cannot learn from it."
                    )
                    yield explain_cut(Blockage([cut], []), consequence, backward.roots, backward.stack)


def _differentiated_inputs(study: Study) -> set[Value]:
    """What the program has asked for a gradient of, through `inputs` or the `.grad` of its data."""
    named = (value for p in study.record.passes if not p.create_graph for value in p.inputs)
    data = (leaf for leaf in leaves_of(study.losses) if not (leaf.is_parameter or leaf.is_trained))
    return {*named, *(leaf.value for leaf in data if leaf.grad_was_read)}
