"""Frees a deep graph in a loop, under Pyodide.

Python frees a node's inputs by recursion, and guards its depth by the size of the C stack. But
WebAssembly's calls also use the browser's stack, which overflows first, and that ends the runtime.
"""

from __future__ import annotations

from typing import Any

_waiting: list[tuple[Any, ...]] = []  # the first entry stays while the loop below is running


def free_in_a_loop(node: Any, waiting: list[tuple[Any, ...]] = _waiting) -> None:
    """For `__del__`. A hand-written `_backward` and a free attribute may hold other nodes too."""
    if not getattr(node, "_inputs", None):
        return
    waiting.append((node._inputs, node._rule, vars(node)))
    node._inputs, node._rule, node.__dict__ = (), None, {}
    if len(waiting) == 1:
        try:
            waiting.insert(0, ())
            while len(waiting) > 1:
                waiting.pop()
        finally:
            waiting.clear()
