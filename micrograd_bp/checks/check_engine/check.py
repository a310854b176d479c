"""`check_engine`: the trials in their order, and which failures are causes."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..quiet import quietly
from ..report import Mistake, Report
from . import graphs, single
from .findings import Defect, mistakes
from .operations import OPERATORS, USUAL, Operation, function, plain
from .single import Examined
from .subject import Subject

__all__ = ["check_engine"]

_SAFE_DEPTH = 120  # calls through C. Node.js has room for about 250, and Chromium for 475

_SIGNS = {"__add__": "+", "__mul__": "*"}


def check_engine(cls: Callable[..., Any]) -> Report:
    """Check your own Value class, as built in micrograd's lecture.

    It tries each operation that the class has, and then the backward pass on small graphs.
    Each mistake comes with the smallest expression that shows it. In place of the class you may
    pass a function that makes a leaf from a number, such as `lambda x: Tensor([x], True)`.
    """
    limit = sys.getrecursionlimit()
    try:
        if sys.platform == "emscripten":  # an operator that calls itself would end the runtime
            sys.setrecursionlimit(min(limit, len(inspect.stack(0)) + _SAFE_DEPTH))
        return quietly(lambda: _check_at_any_rank(cls))
    finally:
        sys.setrecursionlimit(limit)


def _check_at_any_rank(maker: Callable[..., Any]) -> Report:
    """A class that holds arrays may need a vector or a matrix of one entry."""
    subject = Subject(maker)
    reports = [_check(subject)]
    if not (subject.holds_arrays and isinstance(maker, type)):
        return reports[0]
    for rank in (1, 2):
        with suppress(TypeError):  # it takes no such array
            reports += [] if reports[-1].ok else [_check(Subject(maker, rank))]
    runs = [r for r in reports if all(mistake.code != "raises" for mistake in r.mistakes)]
    reason = (
        f"{subject.name} holds arrays, and raises on those of one entry, so it cannot be checked. "
        "Pass a function that makes a leaf from a number."
    )
    unchecked = _report([Mistake("not_checked", reason)])
    return min(runs, key=lambda report: len(report.mistakes), default=unchecked)


def _check(subject: Subject) -> Report:
    name = subject.cls.__name__
    if not subject.backward and not subject.getter:
        return _report([Mistake("no_backward", f"{name} has no backward() method to check.")])
    first = graphs.start(subject, [s for m, s in _SIGNS.items() if m in subject.methods])
    found = mistakes([first] if first else [])  # worded before the seed is set by hand
    if first:
        if first.code != "no_seed":
            return _report(found)
        subject.seeded_by_hand = True

    ops = [single.alone(subject, operation) for operation in _operations(subject)]
    ops = [op for op in ops if op.forms]
    if not ops:
        return _report([Mistake("no_operations", f"{name} has no operation, such as +, to check.")])
    whole = _combine(subject, ops)
    sound = _signs(ops, "+*")
    untried = not sound and not whole

    rows = [["method", "tried as", "verdict"]]
    causes = [whole] if whole else []
    for op in ops:
        blamed = _blamed(op, ops, whole)
        if op.finding and not blamed:
            causes.append(op.finding)
        verdict = f"fails through {blamed}" if blamed else "WRONG" if op.finding else "ok"
        rows.append([op.method, ", ".join(form.text for form in op.forms), verdict])
    if sound and not whole:
        causes += graphs.in_place(subject, sound[0])
    verdict = "WRONG" if whole or first else "not tried" if untried else "ok"
    rows.append([subject.driver, "graphs that share nodes", verdict])
    notes = [f"{name} lacks {', '.join(lacking)}."] if (lacking := _lacking(ops)) else []
    if untried:
        notes.append("The order of the backward pass can be tried once + or * is right.")
    if untried and not (found or causes):  # which must not read as a pass
        reason = f"{name} has neither + nor *, so its backward pass could not be tried."
        return _report([Mistake("not_checked", reason)], rows)
    return _report(found + mistakes(causes), rows, notes)


def _operations(subject: Subject) -> list[Operation]:
    named = (function(m) for m in subject.methods if m[0] != "_" and not subject.required(m))
    return [*(op for op in OPERATORS if op.method in subject.methods), *filter(None, named)]


def _signs(ops: list[Examined], preferred: str, shared: bool = True) -> list[str]:
    """Those of these signs that have been right so far, and can carry other trials."""
    right = [op for op in ops if (not op.finding if shared else op.right_in_trees)]
    return [sign for sign in preferred if any(op.has(f"a {sign} b") for op in right)]


def _combine(subject: Subject, ops: list[Examined]) -> Defect | None:
    """Try the operations together. Each keeps its own fault; the backward pass's is returned."""
    for sign in _signs(ops, "+*")[:1]:
        stops = [(op, single.after(op, sign)) for op in ops if not op.finding]
        if all(stop and stop.code == "missing_child" for _, stop in stops) and stops[0][1]:
            return Defect("order", subject.driver, stops[0][1].trial)
        for op, stop in stops:
            op.finding = stop
    for trial, outer in ((single.before, _signs(ops, "*/")), (single.beside, _signs(ops, "*+"))):
        for op in ops:
            if outer and not op.finding:
                op.finding = trial(op, outer[0])
    for shared in (True, False):
        for sign in _signs(ops, "+*", shared):
            return graphs.traversal(subject, sign, shared)
    return None


def _blamed(op: Examined, ops: list[Examined], whole: Defect | None) -> str:
    """What else explains the failure of an operation that is built from others."""
    if not op.finding:
        return ""
    used = [other for other in ops if op.uses(other) and not other.uses(op)]
    faults = [fault for fault in (*(other.finding for other in used), used and whole) if fault]
    if op.finding.in_forward_pass:
        faults = [fault for fault in faults if fault.in_forward_pass]
    return faults[0].method if faults else ""


def _lacking(ops: list[Examined]) -> list[str]:
    forms = [form.text for operator in OPERATORS for form in operator.forms]
    return [text for text in forms if not any(op.has(text) for op in ops)] + [
        f"a.{name}()" for name in USUAL if name not in [plain(op.method) for op in ops]
    ]


def _report(
    found: list[Mistake], rows: list[list[str]] | None = None, notes: list[str] | None = None
) -> Report:
    causes = (f"{m.code} in {m.name}" if m.name else m.code for m in found)
    verdict = f"WRONG: {', '.join(causes)}." if found else "ok."
    return Report(f"check_engine: {verdict}", found, rows or [], notes or [])
