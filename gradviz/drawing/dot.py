"""A graph in Graphviz's language. All styling is plain attributes, so it survives any page or theme."""

from __future__ import annotations

import html
import re
import textwrap
from itertools import groupby

from ..record import Line
from ..text import shorten
from .graph import Arrow, Box, Graph, Look, Note, Scope
from .text import printable

INK, QUIET, FAINT, PAPER = "#1b1f24", "#4d5560", "#858d97", "#ffffff"
WARM, WARM_INK, WARM_FILL = "#d45500", "#a83f00", "#fbdabf"
WARM_TINT = WARM + "1c"  # transparent, since a label may lie over an arrow
# Trainable is light, faulty darker and frozen darkest, so that they differ in greyscale too.
LEAF, LEAF_FILL, FOLD_FILL, FREED_FILL, FROZEN_FILL = "#2f6db3", "#f0f7ff", "#f4f7fb", "#e9ebee", "#c4c8ce"
SANS, MONO = "Helvetica,Arial,sans-serif", "Courier,monospace"

_WIDEST_FOOTER = 70
_PAGE = "16.6,20.8"  # inches: 1,600 by 2,000 pixels


def _line(text: str, size: int, colour: str, *, bold: bool = False, face: str = "") -> str:
    # An empty line can crash Graphviz, and it reads a backslash as the start of an escape.
    body = html.escape(printable(text), quote=False).replace("\\", "\\\\").replace("]", "&#93;")
    body = body if body.strip() else "&#160;"
    body = f"<b>{body}</b>" if bold else body
    typeface = f' face="{face}"' if face else ""
    return f'<font point-size="{size}" color="{colour}"{typeface}>{body}</font>'


def _table(lines: list[str], align: str = "center", fill: str = "") -> str:
    rows = "".join(f'<tr><td align="{align}">{line}</td></tr>' for line in lines)
    background = f' bgcolor="{fill}"' if fill else ""
    return f'<<table border="0" cellspacing="0" cellpadding="1"{background}>{rows}</table>>'


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if len(text) <= width else textwrap.wrap(text, width) or [""]


def _box(key: str, name: str, box: Box, notes: list[Note]) -> str:
    # Not 13 points: Graphviz measures that size too narrow, and a long name would touch the border.
    lines = [_line(part, 12, INK if box.recorded else QUIET, bold=True) for part in _wrapped(name, 44)]
    if box.details:
        lines.append(_line(" · ".join(shorten(part, 60) for part in box.details), 11, QUIET))
    for note in notes:
        if note.code:
            lines.append(_line(note.text, 11, WARM_INK, face=MONO))
            continue
        parts = _wrapped(("✗ " if note.fault else "") + shorten(note.text, 160), 46)
        lines += [_line(part, 11, WARM_INK if note.fault else QUIET, bold=note.fault) for part in parts]
    style, colour, fill = {
        Look.LEAF: ("rounded,", LEAF, LEAF_FILL),
        Look.FROZEN: ("rounded,", FAINT, FROZEN_FILL),
        Look.FOLDED: ("", QUIET, FOLD_FILL) if box.recorded else ("dashed,", FAINT, PAPER),
        Look.RECORDED: ("", QUIET, PAPER),
        Look.UNRECORDED: ("dashed,", FAINT, PAPER),
    }[box.look]
    if box.frozen or box.is_greyed:
        fill = FROZEN_FILL if box.frozen else FREED_FILL
    if box.is_at_fault:
        colour, fill = WARM, WARM_FILL
    border = f"peripheries={2 if box.look is Look.FOLDED else 1} penwidth={2 if box.root else 1}"
    return f'{key} [label={_table(lines)} style="{style}filled" color="{colour}" fillcolor="{fill}" {border}]'


def _arrow(arrow: Arrow, keys: dict[Box, str], labelled: set[tuple[str, ...]]) -> str:
    """A label is written at its first arrow only. `labelled` collects those that have been written."""
    attributes = "" if arrow.recorded else f'style=dashed color="{FAINT}"'
    if arrow.cut:
        colour, ink = (WARM, WARM_INK) if arrow.fault else (FAINT, QUIET)
        width = 2 if arrow.fault else 1
        attributes = f'style=dashed arrowhead=tee arrowsize=1.2 color="{colour}" penwidth={width}'
        if arrow.label and arrow.label not in labelled:
            labelled.add(arrow.label)
            heading, *code = arrow.label
            lines = [_line(f" {'✗ ' if arrow.fault else ''}{heading}", 12, ink, bold=arrow.fault)]
            lines += [_line(f" {text}", 11, ink, face=MONO) for text in code]
            attributes += f" label={_table(lines, 'left', WARM_TINT if arrow.fault else '')}"
    return f"{keys[arrow.source]} -> {keys[arrow.target]} [{attributes}]"


def _caption_lines(scope: Scope) -> list[str]:
    phrases = re.split(r"(?<=[,:]) ", shorten(scope.frame, 120))
    return [line for phrase in phrases for line in textwrap.wrap(phrase, 14, break_long_words=False)]


def legend(graph: Graph) -> list[str]:
    looks = {box.look for box in graph.boxes}
    if any(box.look is Look.FOLDED and not box.recorded for box in graph.boxes):
        looks.add(Look.UNRECORDED)
    entries = [look.value for look in Look if look in looks]
    if any(box.is_greyed and not box.fault for box in graph.boxes):
        entries.append("grey: saved tensors freed")
    if any(box.frozen for box in graph.boxes):
        entries.append("double, grey: all frozen")
    if any(arrow.cut for arrow in graph.arrows):
        entries.append("bar: no gradient passes")
    return entries


def _footer(graph: Graph) -> str:
    lines = []
    for cause in graph.causes:
        lines.append(_line(f"✗ {cause.heading}", 12, WARM_INK, bold=True))
        lines += [_line(text, 11, WARM_INK, face=MONO) for text in textwrap.wrap(cause.code, 60)]
    lines += [_line(part, 11, INK) for remark in graph.remarks for part in _wrapped(remark, _WIDEST_FOOTER)]
    rows: list[str] = []
    for entry in legend(graph):
        if rows and len(joined := f"{rows[-1]}  ·  {entry}") <= _WIDEST_FOOTER:
            rows[-1] = joined
        else:
            rows.append(entry)
    table = _table([*lines, *(_line(row, 11, QUIET) for row in rows)])
    return table.replace("<tr>", '<tr><td height="12"></td></tr><tr>', 1)


def _keys(graph: Graph) -> dict[Box, str]:
    return {box: f"n{number}" for number, box in enumerate(graph.boxes)}


def hover_lines(graph: Graph) -> dict[str, tuple[Line, ...]]:
    """The lines to show on hovering, by the title that Graphviz gives each box and arrow in an SVG."""
    keys = _keys(graph)
    lines = {key: box.lines for box, key in keys.items()}
    return lines | {f"{keys[a.source]}->{keys[a.target]}": (a.line,) for a in graph.arrows if a.line}


def to_dot(graph: Graph, *, fit: bool) -> str:
    """With `fit`, a large picture is shrunk to a page."""
    keys, names = _keys(graph), graph.names()
    # With many arrows, a quick layout is worth more than a neat one.
    effort = " nslimit=2 mclimit=0.2 splines=line" if len(graph.arrows) > 150 else ""
    size = f' size="{_PAGE}"' if fit else ""
    lines = [
        f'graph [bgcolor="{PAPER}" fontname="{SANS}" pad=0.15 nodesep=0.3 ranksep=0.28{effort}{size}]',
        f"graph [label={_footer(graph)}]",
        f'node [shape=box fontname="{SANS}" margin="0.1,0.04" height=0.4]',
        f'edge [color="{QUIET}" fontname="{SANS}" arrowsize=0.7]',
    ]
    for number, (scope, boxes) in enumerate(groupby(graph.boxes, lambda box: box.framed_scope)):
        statements = [_box(keys[box], names[box], box, graph.short_notes(box)) for box in boxes]
        if scope:
            # A node and not a label, since arrows would run through a label.
            words = _table([_line(part, 11, LEAF) for part in _caption_lines(scope)], "left")
            frame = f'subgraph cluster_{number} {{ label="" style=dotted penwidth=1.5 color="{LEAF}"'
            statements = [frame, f"caption{number} [shape=plain label={words}]", *statements, "}"]
        lines += statements
    labelled: set[tuple[str, ...]] = set()
    lines += [_arrow(arrow, keys, labelled) for arrow in graph.arrows]
    return "digraph gradviz {\n  " + "\n  ".join(lines) + "\n}\n"
