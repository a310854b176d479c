"""What a piece of code names, whose code it is, and which built-ins read the world outside."""

from __future__ import annotations

import dis
import os
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple

Namespace = Mapping[str, Any]

# The results of these packages' functions follow from their arguments.
_ANYWHERE = {"micrograd_bp", "numpy", "scipy", "pandas"}  # such as in a folder on PYTHONPATH
_TRUSTED = {*_ANYWHERE, *sys.stdlib_module_names}
_STANDARD_LIBRARY = PurePath(os.__file__).parent
_HEAP_TYPE = 1 << 9

CLOCK, ENTROPY, FILES = "the clock", "a random draw", "a file or another program"
_PATH_TESTS = [f"_path_{test}" for test in ("exists", "lexists", "isfile", "isdir", "islink")]
_OF_THE_SYSTEM = {
    **dict.fromkeys(["open", "read", "stat", "lstat", "access", "listdir", "scandir"], FILES),
    **dict.fromkeys(["readlink", "getcwd", "system", "pipe", *_PATH_TESTS], FILES),
    **{"urandom": ENTROPY, "getrandom": ENTROPY, "times": CLOCK},
}
_OF_MODULES = {
    "posix": _OF_THE_SYSTEM,
    "nt": _OF_THE_SYSTEM,
    "io": {"open": FILES},
    "_io": {"open": FILES},
    "builtins": {"input": FILES},
    "numpy": {"fromfile": FILES},
    "_sqlite3": {"connect": FILES},
    "_socket": {"getaddrinfo": FILES},
}
NOW = {"now", "today", "utcnow"}


def outside_source(builtin: Any) -> str | None:
    """What a function written in C reads besides its arguments, if anything."""
    module, name, owner = builtin.__module__, builtin.__name__, builtin.__self__
    if module == "time":
        return None if name in ("sleep", "mktime", "strptime") else CLOCK
    if name in NOW and isinstance(owner, type) and issubclass(owner, date):
        return CLOCK
    return _OF_MODULES.get(module, {}).get(name)


def package(space: Namespace) -> str:
    return str(space.get("__name__")).partition(".")[0]


def is_installed(space: Namespace) -> bool:
    """Whether a module is a library's. Its file tells, as the user's may have a library's name."""
    return _is_installed(package(space), str(space.get("__file__") or ""))


def is_trusted(space: Namespace) -> bool:
    return is_installed(space) and (package(space) in _TRUSTED or not space.get("__file__"))


@cache
def _is_installed(name: str, file: str) -> bool:
    if not file or name in _ANYWHERE:
        return name in _TRUSTED or name.startswith("namedtuple_")
    path = PurePath(file)
    packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    # On Windows, the compiled part of the standard library has a folder of its own.
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) or path.suffix == ".pyd"
    return packaged or (name in _TRUSTED and is_standard)


def home(kind: type) -> Namespace:
    """The globals of the module that defines a class."""
    name = str(kind.__module__)
    if not kind.__flags__ & _HEAP_TYPE:
        return getattr(sys.modules.get(name), "__dict__", None) or {"__name__": "builtins"}
    space = getattr(sys.modules.get(name), "__dict__", {})
    # A class that `exec` or a factory made may name one of these as its module.
    if name in ("builtins", "types", "abc") and space.get(kind.__name__) is not kind:
        return {}
    return space


class Mentions(NamedTuple):
    """What some code, with the functions and classes within it, could look up."""

    variables: tuple[str, ...]  # globals and built-ins
    attributes: frozenset[tuple[str, str]]  # each after the name of its owner, if that has one
    texts: frozenset[str]
    imports: tuple[str, ...]
    opcodes: frozenset[str]  # with CATCH for a `try`, and IS_BOOL for `is True` or `is False`

    @property
    def names(self) -> set[str]:
        return {*self.variables, *(name for _, name in self.attributes)}


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    variables, imports, attributes = list[str](), list[str](), set[tuple[str, str]]()
    texts, opcodes = set[str](), set[str]()
    for part in _nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for before, step in pairwise([steps[0], *steps]):
            name = step.opname
            if name.endswith(("_GLOBAL", "_GLOBALS")) or name == "LOAD_NAME":
                variables.append(step.argval)
            elif name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "IMPORT_FROM"):
                owner = before.argval if before.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else ""
                attributes.add((owner, step.argval))
            elif name == "IMPORT_NAME":
                imports.append(step.argval)
            elif name == "IS_OP" and isinstance(before.argval, bool):
                name = "IS_BOOL"
            elif isinstance(step.argval, frozenset):  # as in `x in {0, 1}`
                name = "BUILD_SET"
            opcodes.add(name)
            is_handler = before.opname == "PUSH_EXC_INFO" and name != "WITH_EXCEPT_START"
            if is_handler or name == "SETUP_FINALLY":
                opcodes.add("CATCH")
        texts.update(text for text in part.co_consts if isinstance(text, str))
    # pandas' query and eval look up "@name" in their caller's globals.
    variables += (name for text in texts for name in re.findall(r"@(\w+)", text))
    return Mentions(
        tuple(dict.fromkeys(variables)),
        frozenset(attributes),
        frozenset(texts),
        tuple(imports),
        frozenset(opcodes),
    )


@lru_cache(maxsize=4096)
def kept_comparisons(code: CodeType) -> frozenset[int]:
    """The offsets of the comparisons whose outcome is used otherwise than to branch."""
    steps = (x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG")
    return frozenset(
        step.offset
        for step, after in pairwise(steps)
        if step.opname == "COMPARE_OP" and "JUMP" not in after.opname
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
