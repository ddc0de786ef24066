"""The report as JSON. Fields may be added to a format, and never removed or changed."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from ..analysis.loss_curve import LossCurve
from ..record import Line
from ..rules.finding import Finding
from .experiments import experiments_as_json
from .report import Report
from .terms import Loss
from .weight_rows import Weight


def as_json(report: Report) -> dict[str, Any]:
    return {
        "format": 1,
        "verdict": report.verdict,
        "findings": [finding_as_json(finding) for finding in report.findings],
        "losses": [_curve(curve) for curve in report.study.training.curves.values()],
        "terms": [term for loss in report.losses for term in _terms(loss)],
        "weights": [_weight(weight) for weight in report.weights],
        **experiments_as_json(report.study.record.experiments),
    }


def finding_as_json(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "cause": _line(finding.cause),
        "surfaced": _line(finding.surfaced),
        "why": finding.why,
        "fix": finding.fix,
        "band_aid": finding.band_aid,
        "lesson": finding.lesson,
        "library": _line(finding.library),
        "related": _line(finding.related),
        "passage": asdict(finding.passage) if finding.passage else None,
        "plot": asdict(finding.plot) if finding.plot else None,
    }


def _line(line: Line | None) -> dict[str, Any] | None:
    if line is None:
        return None
    return {"file": line.file, "line": line.line, "text": line.text, "function": line.function}


def _number(number: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return number if number is not None and math.isfinite(number) else None


def _curve(curve: LossCurve) -> dict[str, Any]:
    trend, optimizer = curve.trend(), curve.optimizer
    return {
        "optimizer": optimizer.kind if optimizer else None,
        "optimizer_made": _line(optimizer.stack.line) if optimizer else None,
        "loss": _line(curve.line),
        "steps": curve.steps,
        "first": _number(trend.first),
        "last": _number(trend.last),
        "trend": trend.direction,
        "level_after": trend.level_after,
    }


def _terms(loss: Loss) -> list[dict[str, Any]]:
    return [
        {"loss": _line(loss.line), "name": term.name, "line": _line(term.line), "reaches": term.reaches}
        for term in loss.terms
    ]


def _weight(weight: Weight) -> dict[str, Any]:
    return {
        "name": weight.name,
        "fate": weight.fate,
        "why": weight.why,
        "cause": _line(weight.cause),
        "gradient": _number(weight.gradient),
        "update": _number(weight.update),
        "last_gradient_step": weight.last_gradient_step,
        "eval_mode": weight.eval_mode,
    }
