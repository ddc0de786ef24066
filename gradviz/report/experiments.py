"""The experiments' part of a report: what they measured, ruled out and could not test."""

from __future__ import annotations

from collections.abc import Iterable

from ..record.measurements import Experiments
from ..rules.learning import figure
from ..text import counted

UNEXAMINED = "The data, the labels and the metric were not examined."


def summary(experiments: Experiments | None) -> str:
    """What follows the verdict. A fault that they found is a finding, and needs nothing here."""
    if experiments is None or experiments.found:
        return ""
    if experiments.declined or not experiments.losses:
        return f"No experiment could run: {experiments.declined}."
    start, end = map(figure, experiments.losses)
    sentences = [
        f"Experiments on {counted(experiments.steps, 'taped step')} found no cause.",
        f"On the last batches the loss is {start} with the first weights, and {end} with the latest.",
    ]
    if experiments.has_learned:
        sentences.append("That leaves little to explain, so most were not run.")
    elif experiments.ruled_out:
        sentences.append(f"They found no sign of {_any_of(experiments.ruled_out)}.")
    for reason in dict.fromkeys(experiments.not_tried.values()):
        faults = (fault for fault, why in experiments.not_tried.items() if why == reason)
        sentences.append(f"They could not test {_any_of(faults)}: {reason}.")
    return " ".join([*sentences, UNEXAMINED])


def experiments_as_json(experiments: Experiments | None) -> dict[str, object]:
    if experiments is None:
        return {}
    fields = {name: getattr(experiments, name) for name in ("steps", "ruled_out", "not_tried", "declined")}
    return {"experiments": fields | {"summary": summary(experiments)}}


def _any_of(things: Iterable[str]) -> str:
    *most, last = things
    return f"{', '.join(most)} or {last}" if most else last
