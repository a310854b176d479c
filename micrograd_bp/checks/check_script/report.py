"""The report on a script, whole or as hints, and the way that it crosses between processes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from ..report import Mistake, Report

CELL = ":cell "  # a cell's code is named as in net.ipynb:cell 3
_HINTS = {
    "slope": "Look at the slope of an activation.",
    "factor": "A factor of the chain rule is missing or wrong.",
    "term": "A term is missing.",
    "penalty": "Compare the penalty in the loss with that in the gradient.",
    "extra": "Something here does not belong.",
    "scale": "A constant factor is wrong.",
    "sign": "Look at the signs.",
    "variable": "It uses the wrong variable.",
    "function": "It calls the wrong function.",
    "constant": "A number is wrong.",
    "index": "An index or a slice is wrong.",
    "axis": "Look at the axes.",
    "transpose": "Look at the order and the transposes of a product.",
    "order": "Two things are in the wrong order.",
    "accumulate": "Think about what is added up, and what starts anew.",
    "stale": "Think about when a weight is changed, and when it is read.",
    "loop": "Think about what belongs within the loop.",
    "in_place": "Think about which names share one array.",
    "loss": "The loss is at fault.",
    "shape": "The shapes do not fit.",
    "broadcast": "Two shapes broadcast to a larger one than you meant.",
    "no_gradient": "A weight never moves.",
}


class Unchecked(Exception):
    """Its text says why, and what to try. A file and a line may follow."""


class ScriptReport(Report):
    """`status` is 0 if all is right, 1 for a mistake, and 2 if nothing could be checked."""

    def __init__(
        self,
        title: str,
        mistakes: Iterable[Mistake] = (),
        rows: Iterable[Sequence[str]] = (),
        notes: Iterable[str] = (),
        right: Iterable[str] = (),
        wrong: Iterable[str] = (),
    ) -> None:
        super().__init__(title, mistakes, rows, notes)
        self.right, self.wrong = list(right), list(wrong)

    @property
    def status(self) -> int:
        return 0 if self.ok else 2 if self.mistakes[0].code == "not_checked" else 1

    @classmethod
    def unchecked(
        cls, reason: str, file: str | None = None, line: int | None = None
    ) -> ScriptReport:
        mistake = Mistake("not_checked", reason, file=file, line=line)
        return cls("Nothing could be checked.", [_in_its_cell(mistake)])

    @classmethod
    def of(cls, report: Any) -> ScriptReport:
        """From `check_backprop`'s kind of report."""
        title = report.title if report.rows else "The script has a mistake."
        mistakes = map(_in_its_cell, report.mistakes)
        return cls(title, mistakes, report.rows, report.notes, report.right, report.wrong)

    def as_dict(self) -> dict[str, Any]:
        names = ("title", "rows", "notes", "right", "wrong")
        mistakes = [asdict(mistake) for mistake in self.mistakes]
        return {name: getattr(self, name) for name in names} | {"mistakes": mistakes}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ScriptReport:
        fields["mistakes"] = [Mistake(**each) for each in fields["mistakes"]]
        return cls(**fields)

    def hints(self) -> ScriptReport:
        """The line and the kind of each slip, without the answer."""
        if self.status != 1:
            return self
        rows = [row[:3] for row in self.rows]
        mistakes = [
            replace(
                each,
                message=f"{place(each)} {_HINTS.get(each.code, 'A formula is wrong.')}".strip(),
                fix=None,
                end_line=None,
            )
            for each in self.mistakes
        ]
        return ScriptReport(self.title, mistakes, rows, self.notes, self.right, self.wrong)


def place(mistake: Mistake) -> str:
    """As in `net.py:19:`, or nothing."""
    cell = f"{CELL}{mistake.cell}" if mistake.cell else ""
    return f"{os.path.basename(mistake.file)}{cell}:{mistake.line}:" if mistake.file else ""


def _in_its_cell(mistake: Mistake) -> Mistake:
    file, _, cell = (mistake.file or "").rpartition(CELL)
    return replace(mistake, file=file, cell=int(cell)) if file and cell.isdigit() else mistake
