"""The report's words: a row for each weight, and a mistake for each line at fault."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...data.ndarrays import Array
from ..report import Mistake, Report, listed
from .adjoints import Adjoint, likeness
from .expressions import references
from .harness import Harness
from .listing import Listing
from .locating import FaultLocator
from .program import Weight
from .scopes import Scopes
from .search import Step, needed
from .sites import Site
from .source import Draft
from .truth import Truth
from .verdict import Verdict, WeightVerdict, close


class BackpropReport(Report):
    """`right` and `wrong` name the weights that were checked."""

    def __init__(
        self,
        mistakes: Sequence[Mistake],
        right: Sequence[Weight] = (),
        remarks: Mapping[Weight, str] | None = None,  # on each wrong gradient
        notes: Sequence[str] = (),
    ) -> None:
        remarks = remarks or {}
        self.right, self.wrong = [w.name for w in right], [w.name for w in remarks]
        groups = (right, "right"), (list(remarks), "wrong")
        title = "  ".join(f"{names(group)}: {word}." for group, word in groups if group)
        rows = [(w.name, str(w.given.shape), "right", "") for w in right]
        rows += [(w.name, str(w.given.shape), "WRONG", text) for w, text in remarks.items()]
        heading = [("weight", "shape", "gradient", "")] * bool(rows)
        super().__init__(title or "Nothing could be checked.", mistakes, heading + rows, notes)


def names(weights: Sequence[Weight]) -> str:
    return listed([weight.name for weight in weights], most=12)


def number(factor: float) -> str:
    if 0 < abs(factor) < 1 and close(1 / factor, round(1 / factor)):
        return f"{'-' * (factor < 0)}1/{abs(round(1 / factor))}"
    return f"{factor:.4g}"


def remarks(harness: Harness, verdict: Verdict) -> dict[Weight, str]:
    return {w: _describe(harness, w, verdict.findings[w]) for w in verdict.wrong}


def _describe(harness: Harness, weight: Weight, found: WeightVerdict) -> str:
    """What is wrong with one gradient."""
    what = "step" if harness.reader.step else "gradient"
    truth = harness.truths[found.at]
    if found.status == "scale":
        due = "step that the others' rate gives" if harness.reader.step else "true gradient"
        return (
            "the sign is wrong"
            if close(found.factor, -1)
            else f"{number(found.factor)} times the {due}"
        )
    theirs = harness.reader(truth.point)[weight]
    if found.status == "unchecked":
        return "the loss is not smooth enough here to measure its slope"
    if theirs is None:
        return f"no {what}"
    if found.status == "shape":
        return f"shape {theirs.shape}, for a weight of shape {weight.given.shape}"
    where = " (at shifted weights)" if found.at else ""
    if found.status == "not_finite":
        return f"the {what} has NaN or inf{where}"
    return _worst_entry(truth, weight, theirs / (harness.judge(harness.truths).rate)) + where


def _worst_entry(truth: Truth, weight: Weight, theirs: Array) -> str:
    entries = np.unique([*np.linspace(0, theirs.size - 1, 12, dtype=int), np.abs(theirs).argmax()])
    axes = np.zeros((len(entries), theirs.size))
    axes[range(len(entries)), entries] = 1
    slopes = truth.measure(weight, axes)
    errors = np.abs(slopes.along(theirs) - slopes.values) - slopes.tolerance
    if not errors.size or errors.max() <= 0:
        return "some entries are off"
    entry = int(slopes.directions[errors.argmax()].argmax())
    index = str([int(i) for i in np.unravel_index(entry, theirs.shape)]) if theirs.ndim else "it"
    true = slopes.values[errors.argmax()] * (abs(slopes.values) > slopes.tolerance)[errors.argmax()]
    digits = 7 if close(theirs.flat[entry], true) else 4
    return f"{index} is {theirs.flat[entry]:.{digits}g}, and should be {true + 0:.{digits}g}"


def overall_scale(verdict: Verdict, step: bool) -> str | None:
    factor = verdict.common_factor
    if factor is None:
        return None
    if factor < 0:
        return "The step goes uphill." if step else "Every gradient has the wrong sign."
    cause = ""
    if close(factor, round(factor)) and factor > 2.5:
        cause = " as when the loss is a mean and they are sums,"
    elif close(1 / factor, round(1 / factor)) and factor < 0.4:
        cause = " as when the loss is a sum and they are means,"
    return (
        f"Every gradient is {number(factor)} times the true one,{cause} "
        "so only the learning rate suffers."
    )


def mistake_at(
    code: str,
    listing: Listing,
    lines: range,
    text: str,
    new: str | None = None,  # what should stand there
    name: str | None = None,
) -> Mistake:
    file, old = listing.unit.code.co_filename, listing.standing_for(lines)
    first = old.partition("\n")[0]
    parts = [f"{os.path.basename(file)}:{lines.start}:   {first}", text]
    message = "\n".join(parts if new is None else [*parts, _diff(old, new)])
    fix = None if new is None else new or "pass"
    end = None if new is None else lines[-1]
    return Mistake(code, message, name=name, file=file, line=lines.start, fix=fix, end_line=end)


def changed_lines(original: Draft, edited: Draft) -> list[tuple[Listing, range, str]]:
    """Each statement that differs, with its new text."""
    return [
        (old, span, edited[unit].standing_for(span))
        for unit, old in original.items()
        for span in edited[unit].changes(old)
    ]


def _best(name: str, matches: Sequence[tuple[Adjoint, float]], harness: Harness) -> str:
    adjoint, factor = max(reversed(matches), key=lambda m: (likeness(name, m[0]), close(m[1], 1)))
    if close(abs(factor), 1):
        return f"{'-' * (factor < 0)}{adjoint}"
    return (
        f"a multiple of {adjoint}" if harness.program.is_tamed else f"{number(factor)} * {adjoint}"
    )


def _standing(locator: FaultLocator, site: Site, scopes: Scopes, due: str | None) -> str:
    """Which variables at a site are still right, and what it should be."""
    right = {}
    for node in references(site.node):
        text = site.listing.text(node)
        if matches := locator.adjoints.matches(scopes.value(text)):
            right[text] = f"{text} is right (it is {_best(text, matches, locator.harness)})"
    parts = list(right.values())[:3]
    if due:
        subject = "the new " * (site.name in right) + (site.name or "the result")
        if site.name and due.endswith((f"d{site.name}", f"d({site.name})")):
            subject = "the step"
        parts.append(f"{'and ' * bool(parts)}{subject} should be {due}")
    text = ", ".join(parts)
    return f"{text[0].upper() + text[1:] if text.startswith('the ') else text}." if parts else ""


def _diff(old: str, new: str) -> str:
    lines = difflib.ndiff(old.splitlines(), new.splitlines())
    return "\n".join(f"{line[0]}   {line[2:]}" for line in lines if line[0] in "+-")


def mistakes_for(
    harness: Harness, steps: Sequence[Step], patched: bool, preface: str | None
) -> Iterator[Mistake]:
    """One for each statement that the steps change. Only a whole patch gives fixes."""
    final = needed(harness, steps)
    changed: dict[tuple[Listing, range], list[Step]] = {}
    for step in steps:
        unit = step.edit.listing.unit
        before = step.locator.draft[unit]
        earlier = before.changes(harness.original[unit])
        spans = [
            span
            for span in step.edit.listing.changes(harness.original[unit])
            if span in final[unit].changes(harness.original[unit])
            if span not in earlier
            or before.standing_for(span) != step.edit.listing.standing_for(span)
        ]
        # The statement that goes away is the one at fault.
        for span in sorted(spans, key=lambda span: bool(step.edit.listing.standing_for(span))):
            changed.setdefault((harness.original[unit], span), []).append(step)
    told: set[int] = set()
    for i, ((listing, span), own) in enumerate(changed.items()):
        step, new = own[0], final[listing.unit].standing_for(span)
        said = [preface] if preface and not i else []
        if id(step) in told:
            said.append("This goes with the change above.")
        elif step.changes_loss:
            said.append("The loss is at fault: with this change, the gradients are right.")
        elif step.site and step.scopes:
            due = _best(step.site.name, own[-1].becomes, harness) if own[-1].becomes else None
            said.append(_standing(step.locator, step.site, step.scopes, due))
        said += [each.edit.why for each in own if patched and id(each) not in told]
        told.update(map(id, own))
        mended = [w for w in step.locator.verdict.wrong if w in step.verdict.right]
        name = (mended or step.locator.verdict.wrong)[0].name
        text = " ".join(filter(None, said)) or f"{name} goes wrong here."
        code = "loss" if step.changes_loss else step.edit.code if patched else "wrong_gradient"
        # Without a whole patch there is doubt, and so no edit is shown.
        found = mistake_at(code, listing, span, text, new if patched else None, name)
        if patched and i == len(changed) - 1:
            these = "this change" if len(changed) == 1 else f"these {len(changed)} changes"
            also = ", and on other data" * bool(harness.other_data)
            proof = f"With {these} every gradient is right, at 4 sets of weights{also}."
            found = replace(found, message=f"{found.message}\n{proof}")
        yield found


def place_only(locator: FaultLocator, preface: str | None) -> Mistake | None:
    """Where the gradients first go wrong, when no edit was found."""
    site = locator.first_suspect()
    if site is None:
        return None
    harness, role = locator.harness, locator.roles[site]
    scopes = Scopes(harness, locator.draft, site, role.telling_turns[:1], [locator.truth.point] * 2)
    expected = locator.expected(site)
    due = f"{expected}, of shape {expected.shape}" if expected else None
    fed = [weight for weight in locator.verdict.wrong if role.feeds is None or weight in role.feeds]
    fed = fed or locator.verdict.wrong
    listing = harness.original[site.listing.unit]
    span = listing.statement_at(site.line)
    said = [preface, _standing(locator, site, scopes, due)]
    said.append(
        f"This is the first statement on the way to {names(fed)} that is not a true gradient."
    )
    said.append("No small edit was found that mends it.")
    text = " ".join(filter(None, said))
    return mistake_at("wrong_gradient", listing, span, text, name=fed[0].name)
