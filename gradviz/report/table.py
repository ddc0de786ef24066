"""The table of weights, as text and as HTML. The text is ASCII, so that any console can print it."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..drawing.text import printable
from ..text import counted, shorten
from .findings import prose, where
from .weight_rows import Weight
from .weight_tree import Branch, tree_of

_EMPTY = "This run saw no weights."
_BAR = 16  # characters
_HEADING = "<b>weight</b> <b>fate</b> <b>gradient</b> <span>{}</span> <b>update</b> <b>last gradient</b>"
# The class r is a row, f a row at fault, and w the reason under a row. They are short, since rows are many.
# The colours are tints under the page's own text colour, which read in light and dark themes alike.
_STYLE = """<style>
.gradviz-table{max-width:60em;font-size:13px;line-height:1.6}
.gradviz-table details>:not(summary){margin-left:14px}
.gradviz-table summary{cursor:pointer;list-style:none}
.gradviz-table summary::-webkit-details-marker{display:none}
.gradviz-table .r{display:flex;gap:10px;align-items:center;padding:0 4px;border-top:1px solid #8882}
.gradviz-table .r>:first-child{flex:1;min-width:5em;overflow-wrap:anywhere}
.gradviz-table .r>:nth-child(2){width:min(14em,22vw)}
.gradviz-table .r>:nth-child(3),.gradviz-table .r>:nth-child(5){width:4em;text-align:right}
.gradviz-table .r>:nth-child(4){width:min(140px,14vw);display:flex;justify-content:space-between}
.gradviz-table .r>:nth-child(6){width:min(10em,16vw)}
.gradviz-table .r>:first-child::before{content:"";display:inline-block;width:1em}
.gradviz-table summary.r>:first-child::before{content:"▸"}
.gradviz-table [open]>summary.r>:first-child::before{content:"▾"}
.gradviz-table i{display:block;height:9px;background:#3f83d0;print-color-adjust:exact}
.gradviz-table .f{background:#d4550030}
.gradviz-table .w{padding:0 4px 4px 18px;overflow-wrap:anywhere}
</style>"""


class Scale(NamedTuple):
    """The powers of ten at the two ends of a bar."""

    low: int
    high: int

    @staticmethod
    def of(rows: list[Weight]) -> Scale:
        norms = [row.gradient for row in rows if row.gradient and math.isfinite(row.gradient)] or [1.0]
        high = math.ceil(math.log10(math.hypot(*norms)))
        return Scale(min(math.floor(math.log10(min(norms))) - 1, high - 4), high)

    def share(self, norm: float | None) -> float:
        """How much of a whole bar this gradient gets."""
        return (math.log10(norm) - self.low) / (self.high - self.low) if norm and math.isfinite(norm) else 0


def figure(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:.0e}" if number else "0"


def _last_gradient(branch: Branch) -> str:
    """Such as "step 30", "steps 10 to 30" or "step 30, eval"."""
    steps = sorted({row.last_gradient_step for row in branch.rows if row.last_gradient_step})
    words = []
    if steps:
        words.append(f"step {steps[0]:,}" if len(steps) == 1 else f"steps {steps[0]:,} to {steps[-1]:,}")
    if in_eval_mode := sum(row.eval_mode for row in branch.rows):
        words.append("eval" if in_eval_mode == len(branch.rows) else f"{in_eval_mode:,} eval")
    return ", ".join(words)


def caption(rows: list[Weight], scale: Scale) -> str:
    count = counted(len(rows), "weight")
    low, high = _ticks(rows, scale)
    if not low:
        return f"{count}."
    return f"{count}. A bar is the norm of the latest gradient, on a log scale from {low} to {high}."


def _legend(rows: list[Weight], scale: Scale) -> str:
    sentences = [caption(rows, scale)]
    if any(row.update is not None for row in rows):
        sentences.append("Update: the size of a recent update, over the weight's own.")
    if any(row.eval_mode for row in rows):
        sentences.append("Eval: its module was in evaluation mode.")
    return " ".join(sentences)


def _ticks(rows: list[Weight], scale: Scale) -> tuple[str, str]:
    """What the two ends of a bar stand for, if any weight has a bar."""
    has_bars = any(scale.share(row.gradient) for row in rows)
    return (f"1e{scale.low}", f"1e{scale.high}") if has_bars else ("", "")


def _reason(branch: Branch, told: set[str]) -> str:
    """Each reason is given once, at the first row in view that it is true of."""
    row = branch.rows[0]
    is_plain = row.fate in ("trains", "frozen")
    if branch.is_open or is_plain or row.why in told or any(other.why != row.why for other in branch.rows):
        return ""
    told.add(row.why)
    return f"{where(row.cause)}: {row.why}" if row.cause else row.why


def _in_view(branch: Branch, indent: str = "") -> Iterator[tuple[Branch, str]]:
    """The parts that no closed module hides, each with its indent."""
    for part in branch.parts:
        yield part, indent
        if part.is_open:
            yield from _in_view(part, indent + "  ")


def as_text(rows: list[Weight], at_fault: Collection[str]) -> str:
    if not rows:
        return _EMPTY
    scale, told = Scale.of(rows), set[str]()
    low, high = _ticks(rows, scale)
    ticks = low + high.rjust(_BAR - len(low))
    table = [("weight", "fate", "gradient", ticks, "update", "last gradient", "")]
    for part, indent in _in_view(tree_of(rows, at_fault)):
        name = indent + shorten(printable(part.name), 48)
        fates = f"!! {part.fates}" if part.at_fault else part.fates
        bar = "#" * round(_BAR * scale.share(part.gradient))
        gradient, update = figure(part.gradient), figure(part.update)
        table.append((name, fates, gradient, bar, update, _last_gradient(part), _reason(part, told)))

    name_width, fate_width = (max(len(cells[column]) for cells in table) for column in range(2))
    lines = []
    for name, fates, gradient, bar, update, last, reason in table:
        line = f"{name:{name_width}}  {fates:{fate_width}}  {gradient:>8} {bar:{_BAR}}  {update:>6}  {last}"
        lines.append(line.rstrip())
        indent = " " * (len(name) - len(name.lstrip()) + 4)
        lines += textwrap.wrap(printable(reason), 100, initial_indent=indent, subsequent_indent=indent)
    return "\n".join([*lines, *textwrap.wrap(_legend(rows, scale), 100)])


def _branch_as_html(branch: Branch, scale: Scale, told: set[str]) -> str:
    name = html.escape(printable(branch.name))
    fates = f"✗ {branch.fates}" if branch.at_fault else branch.fates
    bar = f'<i style="width:{scale.share(branch.gradient):.0%}"></i>'
    cells = name, fates, figure(branch.gradient), bar, figure(branch.update), _last_gradient(branch)
    # The spaces part the cells where the style is stripped, as in a notebook that is not trusted.
    row = " ".join(f"<span>{cell}</span>" for cell in cells)
    classes = "r f" if branch.at_fault else "r"
    reason = f'<div class="w">{prose(why)}</div>' if (why := _reason(branch, told)) else ""
    if not branch.parts:
        return f'<div class="{classes}">{row}</div>{reason}'
    inside = "".join(_branch_as_html(part, scale, told) for part in branch.parts)
    details = "<details open>" if branch.is_open else "<details>"
    return f'{details}<summary class="{classes}">{row}</summary>{inside}</details>{reason}'


def as_html(rows: list[Weight], at_fault: Collection[str]) -> str:
    body = _EMPTY
    if rows:
        scale, told = Scale.of(rows), set[str]()
        ticks = " ".join(f"<small>{tick}</small>" for tick in _ticks(rows, scale))
        parts = "".join(_branch_as_html(part, scale, told) for part in tree_of(rows, at_fault).parts)
        body = f'<div class="r">{_HEADING.format(ticks)}</div>{parts}{_legend(rows, scale)}'
    return f'{_STYLE}<div class="gradviz-table tex2jax_ignore mathjax_ignore">{body}</div>'
