"""Which term of the loss reaches which module."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.naming import module_name, name_of
from ..analysis.study import Study
from ..analysis.terms import by_expression, terms_of
from ..record import Leaf, Line, Value, leaves_of, whole_line
from ..text import counted, joined

_MOST_TERMS, _MOST_NAMES = 8, 4  # in a sentence


class Term(NamedTuple):
    name: str
    line: Line | None
    reaches: list[str]  # the largest modules whose trainable weights it all reaches, and single weights


class Loss(NamedTuple):
    name: str
    line: Line | None
    terms: list[Term]


def losses_with_terms(study: Study) -> list[Loss]:
    trainable = [leaf for leaf in study.listed_weights if leaf.value.requires_grad and not leaf.is_replaced]
    losses = []
    for backward in reversed(study.passes):
        loss = backward.roots[0]
        # The zero at which a total starts is no term.
        groups = by_expression(value for value in terms_of(loss) if value.parents or value.requires_grad)
        if len(groups) > 1:
            terms = [_term(values, trainable) for values in groups]
            losses.append(Loss(name_of(loss), whole_line(loss.line), terms))
    return losses


def _term(values: list[Value], trainable: list[Leaf]) -> Term:
    reached = set(leaves_of(values))
    missed = [leaf for leaf in trainable if leaf not in reached]
    partly_reached = {module for leaf in missed if leaf.module for module in leaf.module.path}
    names = {}
    for leaf in (leaf for leaf in trainable if leaf in reached):
        whole = next((m for m in leaf.module.path if m not in partly_reached), None) if leaf.module else None
        names[whole or leaf] = module_name(whole) if whole else name_of(leaf.value)
    return Term(name_of(values[0]), whole_line(values[0].line), list(names.values()))


def terms_in_words(loss: Loss) -> str:
    # A term that reaches no weight is the last to be left out.
    shown = sorted(loss.terms, key=lambda term: bool(term.reaches))[:_MOST_TERMS]
    parts = [f"`{term.name}` reaches {_in_words(term.reaches)}" for term in loss.terms if term in shown]
    if len(loss.terms) > len(parts):
        parts.append(f"the JSON report has {len(loss.terms) - len(parts):,} more")
    at_line = f" at line {loss.line.line}" if loss.line else ""
    return f"The loss{at_line} has {counted(len(loss.terms), 'term')}: {'; '.join(parts)}."


def _in_words(names: list[str]) -> str:
    shown = [f"`{name}`" for name in names[: _MOST_NAMES - 1 if len(names) > _MOST_NAMES else None]]
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown):,} more")
    return joined(shown) or "no weight"
