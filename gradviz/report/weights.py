"""`run.weights`: every weight that a run saw, by its name or by the tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from difflib import get_close_matches

from torch import Tensor

from ..analysis.naming import dotted_name, name_of
from ..record import Leaf
from ..rules.diagnosis import Diagnosis
from . import table
from .weight_rows import Weight, row_for


class Weights:
    """A table of `Weight`s. In a notebook it folds by module."""

    def __init__(self, diagnosis: Diagnosis, leaf_of: Callable[[Tensor], Leaf | None]) -> None:
        self._leaf_of, leaves = leaf_of, diagnosis.study.listed_weights
        has_one_model = len({leaf.model for leaf in leaves if leaf.model}) == 1
        self._rows: dict[Leaf, Weight] = {}
        self._by_name: dict[str, list[Weight]] = {}
        seen: Counter[str] = Counter()
        for leaf in leaves:
            full_name, name_in_model = _names(leaf)
            name = name_in_model if name_in_model and has_one_model else full_name
            seen[name] += 1
            if seen[name] > 1:
                name += f" #{seen[name]}"
            row = self._rows[leaf] = row_for(name, leaf, diagnosis)
            for key in {row.name, full_name, name_in_model} - {""}:
                self._by_name.setdefault(key, []).append(row)
        warned_of = (leaf for finding in diagnosis.findings for leaf in finding.subject.weights)
        self._at_fault = {self._rows[leaf].name for leaf in warned_of if leaf in self._rows}
        # A gradient that is zero by construction, as that of a bias before a batch norm, is no fault.
        cancelling = diagnosis.study.cancelling - diagnosis.at_fault
        self._cancelling = {self._rows[leaf].name for leaf in cancelling if leaf in self._rows}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Weight]:
        return iter(self._rows.values())

    def __contains__(self, key: str | Tensor) -> bool:
        return self._leaf_of(key) in self._rows if isinstance(key, Tensor) else bool(self._called(key))

    def _called(self, key: str) -> list[Weight]:
        """By its whole name, by its name inside its model, or by the end of either."""
        if not isinstance(key, str):
            raise TypeError(f"Look a weight up by its name or by the tensor, not by {type(key).__name__}.")
        rows = self._by_name.get(key) or [row for row in self if row.name.endswith("." + key)]
        return [row for row in rows if row.name == key] or rows

    def __getitem__(self, key: str | Tensor) -> Weight:
        if isinstance(key, Tensor):
            if (leaf := self._leaf_of(key)) is None or leaf not in self._rows:
                raise KeyError("The run did not see this tensor as a weight.")
            return self._rows[leaf]
        if len(rows := self._called(key)) == 1:
            return rows[0]
        close = [row.name for row in rows[:5]] or get_close_matches(key, [row.name for row in self], 3, 0)
        raise KeyError(
            f"{'Several weights are' if rows else 'No weight is'} called {key!r}. "
            f"Try: {', '.join(close) or 'a run that trains'}."
        )

    def __repr__(self) -> str:
        return table.as_text(list(self), self._at_fault)

    def _repr_html_(self) -> str:
        return table.as_html(list(self), self._at_fault)


def _names(leaf: Leaf) -> tuple[str, str]:
    """With its model's name in front, and without. A tensor that is in no module has only the first."""
    if not leaf.module:
        return name_of(leaf.value), ""
    model, *inner = leaf.module.path
    attribute = f"{leaf.attribute} (replaced)" if leaf.is_replaced else leaf.attribute
    name = ".".join([*(module.own_name for module in inner), attribute])
    return f"{dotted_name(model) or model.kind}.{name}", name
