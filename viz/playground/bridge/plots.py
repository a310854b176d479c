"""Lets code import the plotting packages, which the playground lacks."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class NoPlots(ModuleType):
    """Stands for the plotting packages and all that they give, since a check shows no plot."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self

    __getitem__ = __setitem__ = __call__

    def __iter__(self) -> Iterator[Any]:
        """As many as the caller unpacks, as in `figure, (a, b, c) = plt.subplots(1, 3)`."""
        caller = sys._getframe(1)
        code, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter([self] * count * (dis.opname[code] == "UNPACK_SEQUENCE"))

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_for_plots = name.partition(".")[0] in ("matplotlib", "mpl_toolkits", "seaborn")
        return ModuleSpec(name, self, is_package=True) if is_for_plots else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return NoPlots(spec.name)

    def find_distributions(self, *_: Any) -> tuple[()]:
        return ()
