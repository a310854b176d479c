"""Splits a test's cases between the quick suite and the `slow` marker. Both assert the same."""

import pytest
from hypothesis import given, settings


def rounds(cases, quick):
    """`cases` for `parametrize`, all marked slow but those in `quick`."""
    cases, quick = list(cases), list(quick)
    assert quick and all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]


def examples(*strategies, quick, slow):
    """Hypothesis's `given`, as one quick case and one slow case with so many examples."""

    def decorate(check):
        @pytest.mark.parametrize("count", rounds([quick, slow], quick=[quick]))
        def test(count):
            settings(max_examples=count)(given(*strategies)(check))()

        return test

    return decorate
