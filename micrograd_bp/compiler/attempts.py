"""A new path: of the function as it is written, or with substitutes if it refuses Values."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from .._support import hooks
from ..captured.copying import Restart
from ..captured.readings import Place
from ..errors import Declined, TraceError, WantsSubstitutes
from ..transforms.derivatives import Derivative
from ..transforms.retries import is_same
from ..transforms.substitutes.namespaces import Substitution
from .call_path import Path
from .derivative_calls import Direct, OnFloats
from .tracing.call import Call
from .tracing.validation import Attempt


class Attempts:
    substitution: Substitution | None = None  # once the function has needed one

    def path(
        self, call: Call, suspects: Collection[Place], checks_now: bool, caller: Direct | OnFloats
    ) -> Path | None:
        """None for a jitted derivative with substitutes, which is turned inside out instead."""

        def checked(attempt: Attempt) -> Path:
            path = Path(call, suspects, checks_now, attempt)
            caller.check(path)
            return path

        def substituted(substitution: Substitution) -> Path | None:
            if isinstance(caller, Direct) and type(caller.fn) is Derivative:
                return None
            attempt = Attempt(False, substitution, caller.for_real, caller.meets_floats)
            while True:
                try:
                    return checked(attempt)
                except Restart:
                    continue
                except TraceError as error:  # eagerly, it would have run
                    raise error if type(error) is Declined else Declined(error) from None

        if hooks.building_graph.get() is not None:  # the outermost derivative tries again
            return checked(Attempt())
        if self.substitution:
            return substituted(self.substitution)
        try:
            return checked(Attempt(is_tentative=True))
        except Exception as error:
            if isinstance(error, TraceError) and type(error) is not WantsSubstitutes:
                raise
            refusal, self.substitution = error, Substitution()
        try:
            return substituted(self.substitution)
        except Exception as error:
            failure = error
        if type(refusal) is WantsSubstitutes:  # SciPy's own code may yet take the Values
            with suppress(Exception):
                path, self.substitution = checked(Attempt(is_tentative=True, is_patient=True)), None
                return path
        if isinstance(failure, Declined):
            raise failure
        self.substitution = None
        if not is_same(failure, refusal):
            raise failure
        return checked(Attempt())  # the error is its own, so it must come from the real things
