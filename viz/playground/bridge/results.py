"""What the views put in their answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from micrograd_bp.checks.report import Report

Json = dict[str, Any]


class Refusal(Exception):
    """Its text is for the user as it is."""


def in_both_themes(draw: Callable[..., Any], *args: Any, **options: Any) -> Json:
    return {theme: draw(*args, theme=theme, **options).svg for theme in ("light", "dark")}


def as_json(report: Report) -> Json:
    messages = [mistake.message for mistake in report.mistakes]
    return {"title": report.title, "mistakes": messages, "rows": report.rows, "notes": report.notes}
