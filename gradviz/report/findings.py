"""Findings for people: as text, and as HTML."""

from __future__ import annotations

import contextlib
import html
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator

from ..drawing.dot import INK, PAPER, QUIET, WARM
from ..drawing.layout import LayoutError
from ..drawing.lines import CELL
from ..drawing.picture import Picture
from ..drawing.text import printable
from ..explorer import delivery
from ..record import Line
from ..rules.finding import Finding
from .plot import as_svg

HEADING = "gradviz"
Locator = Callable[[Line], str]  # says where a line is, as `where` does


def where(line: Line) -> str:
    if CELL.search(line.file):  # a cell's file name means nothing to anyone
        return f"line {line.line} in {line.function}" if line.function else f"line {line.line}"
    _, packages, inside = line.file.rpartition("-packages" + os.sep)
    file = inside.replace(os.sep, "/") if packages else line.file
    with contextlib.suppress(OSError):  # the working folder may be gone
        file = file.removeprefix(os.getcwd() + os.sep)
    return f"{file}, line {line.line}"


def rows_of(finding: Finding, locate: Locator) -> Iterator[tuple[str, str, str]]:
    """A label, some words, and a line of code."""
    if finding.cause:
        yield "Cause", locate(finding.cause), finding.cause.text
    elif finding.severity != "note":
        yield "Cause", "not sure which line", ""
    surfaced = finding.surfaced if finding.surfaced != finding.cause else None
    for label, line in (("Library", finding.library), ("Also", finding.related), ("Noticed", surfaced)):
        if line:
            yield label, locate(line), line.text
    for label, words in (("Why", finding.why), ("Fix", finding.fix), ("Avoid", finding.band_aid)):
        if words:
            yield label, words, ""
    passage = finding.passage
    yield "Lesson", f"{passage.lesson} > {passage.heading}" if passage else finding.lesson, ""


def as_text(findings: list[Finding], closing: str = "", locate: Locator = where) -> str:
    """`closing` follows the findings. Each of its lines is a paragraph."""
    blocks = [_block(f"{f.severity}: {f.code}", rows_of(f, locate)) for f in findings]
    paragraphs = [textwrap.fill(printable(paragraph), 110) for paragraph in closing.split("\n")]
    return "\n\n".join(filter(None, [*blocks, *paragraphs]))


def as_text_so_far(findings: list[Finding]) -> str:
    """While a job runs, and these may yet turn out to be meant: what was seen, and no advice."""
    blocks = []
    for finding in findings:
        rows = [("Line", where(finding.cause), finding.cause.text)] if finding.cause else []
        blocks.append(_block(f"so far: {finding.code}", [*rows, ("Seen", finding.why, "")]))
    return "\n\n".join(blocks)


def _block(title: str, rows: Iterable[tuple[str, str, str]]) -> str:
    lines = [f"{HEADING} {title}"]
    for label, words, code in rows:
        start = f"  {label + ':':<9}"
        indent = " " * len(start)
        if code:
            lines.append(printable(f"{start}{words}:  {code}"))
        else:
            lines += textwrap.wrap(printable(words), 100, initial_indent=start, subsequent_indent=indent)
    return "\n".join(lines)


def _code(text: str) -> str:
    return f'<code style="background:#8883;color:inherit;padding:1px 4px;white-space:pre-wrap">{text}</code>'


def prose(text: str) -> str:
    """Text as HTML, with what stands in backticks set as code."""
    return re.sub(r"`([^`]*)`", lambda match: _code(match[1]), html.escape(printable(text)))


def _finding_as_html(finding: Finding, locate: Locator) -> str:
    parts = [_paragraph(f"<b>{HEADING} {finding.severity}: {finding.code}</b>")]
    for label, words, line in rows_of(finding, locate):
        words = prose(words) + (f" {_code(html.escape(printable(line)))}" if line else "")
        # A link would lead nowhere from a notebook that does not lie beside the lessons.
        if label == "Lesson" and finding.passage and os.path.isfile(f"{finding.passage.lesson}.ipynb"):
            words = f'<a style="color:#24599a" href="{html.escape(finding.passage.address)}">{words}</a>'
        parts.append(
            '<div style="display:flex;margin:2px 0">'
            f'<span style="flex:0 0 5em;color:{QUIET}">{label}</span>'
            f'<span style="min-width:0">{words}</span></div>'
        )
    if finding.plot:
        parts.append(delivery.image(as_svg(finding.plot), finding.plot.title))
    return "".join(parts)


def _paragraph(content: str) -> str:
    return f'<div style="margin:4px 0">{content}</div>'


def as_html(findings: list[Finding], closing: str, picture: Picture | None, locate: Locator = where) -> str:
    parts = [_finding_as_html(finding, locate) for finding in findings]
    try:
        if picture:
            parts.append(delivery.image(picture.svg, str(picture)))
    except LayoutError as error:
        parts.append(f'<pre style="color:{INK}">{html.escape(f"{picture}{os.linesep}{error}")}</pre>')
    parts += [_paragraph(prose(text)) for text in closing.split("\n") if text]
    edge = WARM if any(finding.severity != "note" for finding in findings) else QUIET
    style = f"background:{PAPER};color:{INK};border-left:4px solid {edge};padding:6px 12px;max-width:60em"
    # The classes keep MathJax from reading a $ in the user's code.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def as_bundle(
    findings: list[Finding], closing: str, picture: Picture | None, locate: Locator = where
) -> dict[str, str]:
    """A notebook's output. Its picture opens into the explorer."""
    bundle = {
        "text/html": as_html(findings, closing, picture, locate),
        "text/plain": as_text(findings, closing, locate),
    }
    return picture._with_explorer(bundle, may_open=False) if picture else bundle
