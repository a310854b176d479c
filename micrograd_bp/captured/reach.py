"""What a function or a model can reach, through globals, closures, attributes and containers."""

from __future__ import annotations

import builtins
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
)
from typing import Any

import numpy as np

from ..engine import Value
from . import code, nodes
from .kinds import ATOMS, IMPURE, Classifier
from .nodes import Variable
from .readings import ABSENT, Node, Place, Substitution

_BUILTINS = {
    name for name, x in vars(builtins).items() if getattr(x, "__module__", 0) == "builtins"
}
_BUILTINS |= {"open", "NotImplemented", "Ellipsis"}
_READS_GLOBALS = {"globals", "eval", "exec"}
_READS_MODULES = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"}


class Reach(Classifier):
    """A graph of `nodes`, each read once. It has no limit of size.

    Of a module, it takes the variables that some code names. With `whole`, it takes them all,
    and nothing may be copied. A `substitution` applies to each copy that is made of it.
    """

    def __init__(
        self, *roots: object, whole: bool = False, substitution: Substitution | None = None
    ) -> None:
        super().__init__(roots)
        self._whole, self.substitution = whole, substitution
        self.nodes: dict[Any, Node] = {}  # by address, each after the one that led to it
        self.variables: dict[int, list[Variable]] = defaultdict(list)  # by their module's dict
        self.values: list[Value] = []
        self.opcodes: set[str] = set()
        self.first = roots[0] if roots else None
        self.has_code = False  # of the user's own
        self._queue: list[tuple[Node, bool]] = []
        self._leaves: dict[int, Any] = {}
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
            for module in list(self.modules):  # any code that was found may be handed any module
                module.children = self._members(module)
        self.is_pure = self.is_pure and self.names.isdisjoint(IMPURE)
        fixed = (
            node
            for node in self.nodes.values()
            if not node.is_copied or type(node) is nodes.Foreign
        )
        below = [*shared, *(child for node in fixed for child in node.children)]
        found = [node for node in self.within(below, lambda *_: True) if not node.shared]
        for node in found:  # code needs its substitutes, even if the real one runs too
            node.shared = not (self.substitution and type(node) in (nodes.Function, nodes.Module))
        for node in found:
            if type(node) is nodes.Foreign and node not in shared and self._shares_itself(node):
                node.shared = False

    def _shares_itself(self, node: Node) -> bool:
        """Whether only its own parts lead to the real one, as a progress bar's do."""
        if node not in self.within(node.children, lambda *_: True):
            return False
        others = self.within(set(self.roots) - {node}, lambda _, child: child is not node)
        return all(
            x.is_copied and type(x) is not nodes.Foreign for x in others if node in x.children
        )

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
        if isinstance(node, nodes.Function) and node.is_users:
            lenient = False
        found = self._found(held, lenient or node.is_librarys)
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
                node = self.classify(item, lenient)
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
        added = (name for name in named.variables if name not in space and name not in _BUILTINS)
        found += (self._variable(vars(builtins), name, False) for name in added)
        self.has_code = True
        self.names |= named.names
        self.opcodes |= named.opcodes
        reflects = _READS_GLOBALS.intersection(named.variables) or "f_globals" in named.names
        if self._whole or reflects:
            found += self._everything(space)
        # An import gives the real module, whichever globals the code has.
        imports = [self._variable(sys.modules, name, False) for name in _imported(named, space)]
        if named.names & {"import_module", "__import__"}:
            imports += self._found([sys.modules])
        for node in () if self.substitution else imports:  # which has an `__import__` of its own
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
            names = [n for n in names if not callable(space[n]) or self._found([space[n]])]
        return [self._variable(space, name, False) for name in names]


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
