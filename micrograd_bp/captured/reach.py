"""What a function or a model can reach, through globals, closures, attributes and containers."""

from __future__ import annotations

import builtins
import gc
import logging
import operator
import random
import sys
import threading
import weakref
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, MappingView, Sequence
from datetime import date, datetime
from enum import Enum
from functools import cache, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, Generic

import numpy as np

from .._support.hooks import Long, Traced
from .._support.tables import PLAIN_ARRAYS
from ..arrays import ValueArray
from ..engine import Value
from ..ops import Op
from . import code, nodes
from .fingerprints import generator_types, is_output
from .nodes import ABSENT, Node, Place, Variable
from .unknown import Unknown

ATOMS = {float, int, bool, str, bytes, complex, range, type(None), type(...), object, CodeType}
ATOMS |= {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_CACHE = type(cache(len))
_WRAPPERS = (MappingView, MappingProxyType, frozenset, slice, np.ufunc, operator.itemgetter)
# Instances of these modules' classes only hold what they were given.
_PLAIN = {"builtins", "types", "collections", "argparse", "functools", "micrograd_bp"}
_READS_GLOBALS = {"globals", "eval", "exec", "f_globals"}
_READS_MODULES = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"}
# Code that names only these packages, and none of those names, is known to read nothing else.
_PURE = {"builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "abc"}
_PURE |= {"_functools", "collections", "typing", "dataclasses", "types", "numpy", "micrograd_bp"}
_IMPURE = {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}
_IMPURE |= {
    "random",
    "default_rng",
    "RandomState",
    "SeedSequence",
    "lib",
    "eval",
    "exec",
    "open",
    "input",
}


class Reach:
    """A graph of `nodes`, each read once. It has no limit of size.

    Of a module, it takes the variables that some code names. With `whole`, it takes them all,
    and nothing may be copied.
    """

    def __init__(self, *roots: object, whole: bool = False) -> None:
        self.nodes: dict[Any, Node] = {}  # by address, each after the one that led to it
        self.variables: dict[int, list[Variable]] = defaultdict(list)  # by their module's dict
        self.values: list[Value] = []
        self.names: set[str] = set()  # that the user's code has
        self.opcodes: set[str] = set()
        self.packages: set[str] = set()  # of the libraries that it uses
        self.first = roots[0] if roots else None
        self.has_code = False  # of the user's own
        self.is_pure = True  # known to run no code but what is found here and arithmetic
        self._whole, self._own = whole, set(filter(None, map(_package_of, roots)))
        self._queue: list[tuple[Node, bool]] = []
        self._modules: list[nodes.Module] = []
        self._ordinary: set[type] = {list, dict}  # classes whose instances are simply copied
        self._leaves: dict[int, Any] = {}
        self._is_users_class: Callable[[type], bool] = cache(self._users_class)
        patches = [x for x in vars(Value).values() if type(x) is FunctionType]
        patched = [Value] * any(self.is_users(x.__globals__) for x in patches)
        self.roots = self._found([*roots, *patched])
        self._finish(self.roots * whole)

    def of(self, kind: type[Node]) -> list[Any]:
        return [node for node in self.nodes.values() if isinstance(node, kind)]

    def changes(self) -> list[Place]:
        return [Place(node, key) for node in self.nodes.values() for key in node.changes()]

    def within(self, starts: Iterable[Node], follows: Callable[[Node, Node], bool]) -> list[Node]:
        """`starts`, and what they lead to along the edges that `follows` allows."""
        found = list(dict.fromkeys(starts))
        seen = set(found)
        for node in found:
            for child in node.children:
                if child not in seen and follows(node, child):
                    seen.add(child)
                    found.append(child)
        return found

    def is_users(self, space: code.Namespace) -> bool:
        return not code.is_installed(space) or code.package(space) in self._own

    def add_running(self, running: CodeType, space: dict[str, Any]) -> None:
        """Take in the globals of code that was seen to run on the real ones."""
        lenient = not self.is_users(space)
        self._add_shared(self._globals(running, space, lenient))

    def add_cached(self) -> None:
        """Take in what a run has left in the caches."""
        for node in self.of(nodes.Cache):
            node.children = self._found(node.held())
            self._finish([])

    def add(self, item: object) -> None:
        self._add_shared(self._found([item]))

    def add_node(self, node: Node) -> None:
        self._add_shared([self.nodes.get(node.address) or self._register(node, True)])

    def _add_shared(self, found: list[Node]) -> None:
        self.roots += found
        self._finish(found)

    def _finish(self, shared: list[Node]) -> None:
        while self._queue:
            while self._queue:
                queue, self._queue = self._queue, []
                for node, lenient in queue:
                    node.children += self._children(node, lenient)
            for module in list(self._modules):  # any code that was found may be handed any module
                module.children = self._members(module)
        self.is_pure = self.is_pure and self.names.isdisjoint(_IMPURE)
        fixed = (node for node in self.nodes.values() if not node.is_copied)
        below = [*shared, *(child for node in fixed for child in node.children)]
        for node in self.within(below, lambda *_: True):
            node.shared = True

    def _register(self, node: Node, lenient: bool) -> Node:
        self.nodes[node.address] = node
        self._queue.append((node, lenient))
        return node

    def _children(self, node: Node, lenient: bool) -> list[Node]:
        held = node.held()
        kinds = set(map(type, held))
        if kinds <= ATOMS:
            held = []
        elif kinds == {Value}:  # such as a neuron's weights
            self.values += held
            held = []
        elif kinds == {tuple} and set(map(type, chain.from_iterable(held))) <= ATOMS:
            held = []
        found = self._found(held, lenient)
        if isinstance(node, nodes.Function) and node.is_users:
            found += self._globals(node.reading.fields["__code__"], node.target.__globals__, False)
        return found

    def _found(self, items: Sequence[Any], lenient: bool = False) -> list[Node]:
        """If `lenient`, they are a library's own affair, and what cannot be compared is left."""
        found = []
        for item in items:
            if type(item) in ATOMS or id(item) in self._leaves:
                continue
            if issubclass(type(item), Value):
                self.values.append(item)
                if (item := type(item)) is Value:
                    continue
            node = self.nodes.get(id(item))
            if node is None:
                node = self._node(item, lenient)
                if node is None or (lenient and isinstance(node, nodes.Opaque)):
                    self._leaves[id(item)] = item
                    continue
                self._register(node, lenient)
            found.append(node)
        return found

    def _variable(self, space: dict[str, Any], name: str, lenient: bool) -> Node:
        if (id(space), name) not in self.nodes:
            self.variables[id(space)].append(node := Variable(space, name))
            self._register(node, lenient)
        return self.nodes[id(space), name]

    def _everything(self, space: dict[str, Any]) -> list[Node]:
        names = [name for name in list(space) if not name.startswith("__")]
        return [self._size(space), *(self._variable(space, name, self._whole) for name in names)]

    def _size(self, space: dict[str, Any]) -> Node:
        return self.nodes.setdefault((id(space), len), nodes.Size(space))

    def _globals(self, body: CodeType, space: dict[str, Any], lenient: bool) -> list[Node]:
        named = code.mentions(body)
        found = [self._variable(space, name, lenient) for name in named.variables]
        if lenient:
            return found
        self.has_code = True
        self.names |= named.names
        self.opcodes |= named.opcodes
        if self._whole or named.names & _READS_GLOBALS:
            found += self._everything(space)
        # An import gives the real module, whichever globals the code has.
        imports = [self._variable(sys.modules, name, False) for name in _imported(named, space)]
        if named.names & {"import_module", "__import__"}:
            imports += self._found([sys.modules])
        for node in imports:
            node.shared = True
        return found + imports

    def _members(self, module: nodes.Module) -> list[Node]:
        space = vars(module.target)
        if module.is_users and (self._whole or self.names & (_READS_MODULES | _READS_GLOBALS)):
            return self._everything(space)
        if module.target is np and "random" in self.names:
            space["random"] = np.random  # which is loaded at first use
        names = sorted(self.names.intersection(space))
        if module.is_users:
            return [self._size(space), *(self._variable(space, name, False) for name in names)]
        if module.is_trusted and code.package(space) not in ("sys", "os"):
            names = [name for name in names if self._found([space[name]])]
        return [self._variable(space, name, False) for name in names]

    def _node(self, item: Any, lenient: bool) -> Node | None:
        """None for what never changes."""
        kind = type(item)
        if kind in self._ordinary:
            return nodes.Instance(item)
        if kind is tuple:
            return None if set(map(type, item)) <= ATOMS else nodes.Instance(item)
        if kind in (*PLAIN_ARRAYS, ValueArray):
            return nodes.Array(item)
        if kind is CellType:
            return nodes.Cell(item)
        if issubclass(kind, ModuleType):
            self._modules.append(module := nodes.Module(item))
            module.is_users, module.is_trusted = (
                self.is_users(vars(item)),
                code.is_trusted(vars(item)),
            )
            self._uses(vars(item))
            return module
        if issubclass(kind, type):
            return self._class(item)
        if kind is FunctionType:
            return self._function(item)
        if kind in (BuiltinFunctionType, MethodWrapperType) or "cython_func" in kind.__name__:
            return self._builtin(item)
        return nodes.bundle(item) or self._instance(item, lenient)

    def _uses(self, space: code.Namespace, name: str = "") -> None:
        if not self.is_users(space):
            self.packages.add(code.package(space))
            self.is_pure = self.is_pure and code.package(space) in _PURE and name not in _IMPURE

    def _users_class(self, kind: type) -> bool:
        return self.is_users(code.home(kind))

    def _class(self, kind: type) -> Node | None:
        space = code.home(kind)
        self._uses(space, kind.__name__)
        if kind in (date, datetime) and self.names & code.NOW:
            return nodes.Opaque(kind, code.CLOCK)
        # People patch the methods of our models and of Value.
        patchable = code.package(space) == "micrograd_bp" and hasattr(kind, "parameters")
        if not (self.is_users(space) or patchable or kind is Value):
            return None
        node = nodes.Class(kind)
        hooks = [base for base in kind.__mro__[1:-1] if "__init_subclass__" in vars(base)]
        node.can_be_copied = (
            self.is_users(space)
            and type(kind) in (type, ABCMeta)
            and hooks in ([], [Generic])
            and not issubclass(kind, (Value, BaseException))  # the caller may be handed those
        )
        return node

    def _function(self, function: FunctionType) -> Node | None:
        is_users = self.is_users(function.__globals__)
        if not is_users:
            self._uses(function.__globals__, function.__name__)
            # A library's function holds nothing of the user's, unless it was made for them.
            module = getattr(sys.modules.get(function.__module__), "__dict__", {})
            if not self.is_users(module) and "<locals>" not in function.__qualname__:
                return None
        node = nodes.Function(function)
        node.is_users = is_users
        return node

    def _builtin(self, function: Any) -> Node | None:
        owner, name = getattr(function, "__self__", None), function.__name__
        if type(function) is BuiltinFunctionType and (source := code.outside_source(function)):
            self.is_pure = False
            return nodes.Opaque(function, source)
        if owner is None or type(owner) is ModuleType:
            module = str(function.__module__).partition(".")[0]
            self.is_pure = self.is_pure and module in _PURE and name not in _IMPURE
            return None
        return nodes.Bundle(function, [owner], lambda new: getattr(new, name))

    def _instance(self, item: Any, lenient: bool) -> Node | None:
        kind: Any = type(item)
        space = code.home(kind)
        name, is_users = code.package(space), self._is_users_class(kind)
        self._uses(space)
        tracing = name == "micrograd_bp" and ".compiler." in kind.__module__
        if tracing and hasattr(kind, "on_floats"):
            return nodes.Compiled(item)
        if tracing or issubclass(kind, (Op, Traced, Long, *_LOCKS, Unknown)):
            return None
        if issubclass(kind, logging.Logger) or is_output(item):
            return nodes.Output(item)
        if issubclass(kind, generator_types()) and not issubclass(kind, random.SystemRandom):
            return nodes.Generator(item)
        if issubclass(kind, (Iterator, random.SystemRandom)) and not is_users:
            self.is_pure = False
            return nodes.Opaque(item)
        if kind is _CACHE:
            return nodes.Cache(item)
        if issubclass(kind, (*_WRAPPERS, weakref.ref)) and not is_users:
            parts = [item()] if issubclass(kind, weakref.ref) else gc.get_referents(item)
            if kind is np.ufunc:  # one from np.frompyfunc holds a function
                parts = [x for x in parts if type(x) in (FunctionType, MethodType, partial)]
            return None if set(map(type, parts)) <= ATOMS else nodes.Bundle(item, parts, None)
        if not is_users and code.is_trusted(space) and _is_constant(item, space):
            self._uses(space, getattr(item, "__name__", ""))
            return None
        is_plain = is_users or name in _PLAIN or hasattr(kind, "__dataclass_fields__")
        if (is_plain or (lenient and not code.is_trusted(space))) and nodes.layout(kind):
            node = nodes.Instance(item)
            is_primitive = name == "micrograd_bp" and kind.__name__ == "Primitive"
            is_unique = hasattr(kind, "__del__") or issubclass(kind, Enum)
            # Compiled code calls the real primitive, and a copy's __del__ would close real things.
            node.can_be_copied = not (is_primitive or is_unique)
            if node.can_be_copied and is_plain and (is_users or name == "micrograd_bp"):
                self._ordinary.add(kind)
            return node
        self.is_pure = False
        try:
            return nodes.Foreign(item, self._is_users_class)
        except Exception:
            return nodes.Opaque(item)


def _is_constant(item: Any, space: code.Namespace) -> bool:
    """Whether a trusted library's object is one of its functions, or is a value like a date."""
    kind: Any = type(item)
    if kind.__hash__ not in (None, object.__hash__) and not issubclass(kind, tuple):
        return True
    if kind.__name__ in ("_ArrayFunctionDispatcher", "_tuplegetter") or hasattr(
        kind, "__objclass__"
    ):
        return True
    is_own = code.package(space) != "os" and not issubclass(kind, Collection)
    return is_own and any(item is x for x in list(space.values()))  # such as scipy.stats.norm


def _package_of(root: Any) -> str:
    """A function that is handed to us is the user's, even if they have installed it."""
    for _ in range(20):
        if type(root) is FunctionType:
            space = root.__globals__
            return "" if code.is_trusted(space) else code.package(space)
        if type(root) in (partial, MethodType):
            root = root.func if type(root) is partial else root.__func__
        elif hasattr(type(root), "zero_grad") and hasattr(type(root), "get_vector"):
            root = getattr(type(root), "__call__", None)  # noqa: B004
        elif type(root).__module__.startswith("micrograd_bp."):
            root = getattr(root, "__wrapped__", None)
        else:
            break
    return ""


def _imported(named: code.Mentions, space: code.Namespace) -> Iterator[str]:
    """Each module that the code's imports could mean, relative ones too."""
    parents = str(space.get("__package__") or "").split(".")
    for name in named.imports:
        yield from filter(None, (name, name.partition(".")[0]))
        for k in range(bool(parents[0]) * len(parents)):
            yield ".".join(filter(None, [*parents[: k + 1], name]))


def builtin_sources(reach: Reach) -> list[Place]:
    """The globals that stand for a built-in that reads from outside, such as `open`."""
    found = []
    for node in reach.of(Variable):
        builtin = getattr(builtins, node.name, None)
        is_builtin = node.reading.fields[node.name] is ABSENT and node.is_copied
        if is_builtin and type(builtin) is BuiltinFunctionType and code.outside_source(builtin):
            found.append(Place(node, node.name))
    return found
