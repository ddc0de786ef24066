"""A graph as text, for terminals, screen readers and stored notebooks."""

from __future__ import annotations

import sys
import unicodedata

from .graph import Arrow, Box, Graph, Look, Note


def to_text(graph: Graph) -> str:
    names = graph.names()
    incoming: dict[Box, list[Arrow]] = {box: [] for box in graph.boxes}
    for arrow in graph.arrows:
        incoming[arrow.target].append(arrow)
    lines = ["Autograd graph, inputs first:"]
    previous_frame, labelled = None, set()
    for box in graph.boxes:
        frame = box.framed_scope
        if frame and frame != previous_frame:
            lines.append(f"  [{frame.frame}]")
        previous_frame, indent = frame, "    " if frame else "  "
        for arrow in incoming[box]:
            if arrow.cut and arrow.label not in labelled:
                labelled.add(arrow.label)
                lines.append(f"{indent}{'!!' if arrow.fault else '--'} {': '.join(arrow.label)}")
        sources = ", ".join(names[arrow.source] for arrow in incoming[box])
        heading = f"{names[box]} <- {sources}" if sources else names[box]
        lines.append(f"{indent}{heading}  [{_details(box)}]{_notes(graph.short_notes(box))}")
    lines += [f"!! {cause.heading}: {cause.code}".removesuffix(": ") for cause in graph.causes]
    return "\n".join(map(printable, [*lines, *graph.remarks]))


def _details(box: Box) -> str:
    """With words for what the picture says by a border."""
    details = list(box.details)
    if box.look is Look.FOLDED:
        details.append("folded")
    if not box.recorded and not box.leaf_state:
        details.append("not recorded")
    return ", ".join(details)


def _notes(notes: list[Note]) -> str:
    text, follows_code = "", False
    for note in notes:
        if note.code:
            text += ", " if follows_code else ": "
        else:
            text += "  !! " if note.fault else "  -- "
        text, follows_code = text + note.text, note.code
    return text


def printable(text: str) -> str:
    """Control characters spelled out, since XML forbids them and terminals obey them."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def for_console(text: str) -> str:
    """`text` in characters that standard output can print, which on Windows or in a pipe may be few."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not "×".encode(encoding, "ignore"):
        text = text.replace("×", "x")
    return text.encode(encoding, "backslashreplace").decode(encoding)
