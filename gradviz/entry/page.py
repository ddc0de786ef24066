"""`--html`: one self-contained page to send to a colleague."""

from __future__ import annotations

import html
from typing import Any

from ..drawing.lines import source_around
from ..drawing.text import printable
from ..explorer import delivery
from ..report.findings import as_html, prose
from ..rules.finding import Finding
from .run_pictures import RunPictures
from .tracing import Tracing

_AROUND = 4  # lines of source


def page(tracing: Tracing, script: str, variables: dict[str, Any]) -> str:
    """The verdict and the explorer. The findings and the table follow in full, for print and search."""
    report = tracing.report()
    parts = [f"<p>{prose(paragraph)}</p>" for paragraph in (report.closing or report.verdict).split("\n")]
    if picture := RunPictures(tracing).for_page(variables):
        parts.append(picture._opened_html())
    for finding in report.findings:
        parts += [as_html([finding], "", None), _source(finding)]
    parts += ["<h2>Weights</h2>", report.weights._repr_html_()]
    return delivery.page(f"gradviz: {printable(script)}", "\n".join(parts))


def _source(finding: Finding) -> str:
    if not (line := finding.subject.stack.line):
        return ""
    rows = []
    for number, text in source_around(line, _AROUND).items():
        row = html.escape(f"{number:4}  {text}")
        rows.append(f"<mark>{row}</mark>" if number == line.line else row)
    return "<pre>" + "\n".join(rows) + "</pre>"
