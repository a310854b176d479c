"""Faults that the program's own variables show, with no search."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ..report import Mistake
from . import nests
from .diagnosis import runs_its_source
from .failures import ProgramError
from .harness import Harness, hear
from .matching import WEIGHT_LIKE, AnswerReader, same_answer
from .program import Point, Weight
from .truth import Truth, shifted, size_of
from .verdict import Verdict, close
from .wording import mistake_at

_DIFFER = (
    "The two passes differ: backward runs the network in another way than the loss does, as in "
    "training mode against evaluation mode. Run both in one mode, with the same dropout mask."
)


def is_step_lost(weight: Weight, reader: AnswerReader) -> bool:
    """Whether backward works out the gradient of a weight that it does not move."""
    program, weights = reader.program, [*reader.places, weight]
    if not WEIGHT_LIKE.match(nests.last_name(weight.path)) or weight.given.size == 1:
        return False
    truth = Truth(program, shifted(program, weights, 1), weights, 1)
    if not runs_its_source(reader, truth.point):
        return False
    slopes, old = truth[weight], truth.point.values[weight]
    heard = hear(program.source, program.source.sites("value"), program.backward, truth.point)
    arrays = (x for values in heard.values() for x in values if x.shape == old.shape)
    return any(slopes.ratio(slopes.along(x)) or slopes.ratio(slopes.along(old - x)) for x in arrays)


def differing_passes(harness: Harness) -> list[Mistake]:
    """Backward draws random numbers, or takes another branch of the forward pass than the loss."""
    program, point = harness.program, harness.truths[1].point
    # Two small masks may agree by chance.
    first, *others = (harness.reader(point) for _ in range(5))
    if not all(same_answer(first[w], again[w]) for again in others for w in first):
        return [Mistake("passes_differ", f"{_DIFFER} It draws random numbers, and the loss none.")]
    if program.one_function or not runs_its_source(harness.reader, point):
        return []
    sites = program.source.sites("value")
    in_loss = hear(program.source, sites, program.loss, point)
    in_both = hear(program.source, sites, program.backward, point)
    skipped = {site: len(values) * program.loss_first for site, values in in_loss.items()}
    own = {site: rest for site, x in in_both.items() if (rest := x[skipped.get(site, 0) :])}
    for site in (site for site in own if site not in in_loss):
        shared = [other for other in in_loss if other.listing is site.listing and other in own]
        alike = [np.array_equal(in_loss[other][0], own[other][0]) for other in shared]
        if alike and alike[0] and not all(alike):  # they start alike, and part at this branch
            span = site.listing.statement_at(site.line)
            return [mistake_at("passes_differ", site.listing, span, _DIFFER)]
    return []


def has_stray_factor(harness: Harness, verdict: Verdict) -> bool:
    """Whether the rates differ because a gradient is off, which others hold exactly."""
    if all(close(rate, verdict.rate) for rate in verdict.rates.values()):
        return False
    program, truth = harness.program, harness.truths[1]
    heard = hear(program.source, program.source.sites("value"), program.backward, truth.point)
    arrays = [x for values in heard.values() for x in (values[0], values[-1])]
    exact = [
        any(
            truth[w].fits(truth[w].along(x), sign)
            for x in arrays
            if x.size == w.given.size
            for sign in (1, -1)
        )
        for w in verdict.findings
        if not truth[w].flat
    ]
    return any(exact) and not all(exact)


def never_reset(harness: Harness) -> list[Mistake]:
    """A second step from the same weights is twice the first, since a sum goes on growing."""
    program, point = harness.program, harness.truths[1].point
    again = Point(point.values, lambda: program.put_back({w: point.values[w] for w in first}))
    first, second = harness.reader(point), None
    with suppress(ProgramError):
        second = harness.reader(again)
    steps = [(x, second[w]) for w, x in first.items() if second and x is not None and x.any()]
    if not any(y is not None and size_of(y - 2 * x) < 1e-4 * size_of(x) for x, y in steps):
        return []
    sites = program.source.sites("total")
    before, after = (hear(program.source, sites, program.backward, p) for p in (point, again))
    for site, values in before.items():
        is_gradient = any(values[-1].size in (1, x.size) for x, _ in steps) and values[-1].any()
        if is_gradient and site in after and np.allclose(after[site][-1], 2 * values[-1], 1e-4, 0):
            text = f"{site.name} is never set back to zero, so each step repeats all earlier ones."
            span = site.listing.statement_at(site.line)
            return [mistake_at("accumulate", site.listing, span, text)]
    return []
