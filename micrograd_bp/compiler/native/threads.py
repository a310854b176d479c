"""Runs a stage of generated code on several threads, and so that Ctrl-C is heard.

A stage's *ticket* holds three counts: the parts that have been taken, those that are done, and
whether to stop. A helper that wakes too late finds no part left, and touches nothing else.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

NEXT, DONE, STOP = range(3)
Ticket = ctypes.c_int64 * 3

_LONG = 50_000_000  # instructions, past which the caller only waits, since native code is deaf
_jobs: SimpleQueue[Any] = SimpleQueue()
_helpers: list[threading.Thread] = []
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Stage(NamedTuple):
    number: int
    parts: int
    work: int


def most_threads() -> int:
    # joblib sets the second in its workers, to share the cores among them.
    text = os.environ.get("MICROGRAD_BP_THREADS")
    if text is None:
        text = os.environ.get("OMP_NUM_THREADS", "")
        return min(int(text), _CORES) or 1 if text.isdecimal() else _CORES
    if not text.isdecimal() or not int(text):
        raise ValueError(f"MICROGRAD_BP_THREADS must be a whole number from 1, got {text!r}")
    return int(text)


def run(stage: Stage, call: Callable[[int, Any, int], object], keep: object, most: int = 0) -> None:
    """`call(thread, ticket, stage number)` on each thread. `keep` outlives their work.

    `most` is the number of threads, if the caller has settled it.
    """
    ticket, own, kept = Ticket(), stage.work < _LONG, [keep]
    if own and stage.parts == 1:
        call(0, ticket, stage.number)
        return
    threads = 1 if stage.parts == 1 else most or min(stage.parts, most_threads())
    try:
        parts_done = _acquiring_reader()
        lend([(call, thread, ticket, stage.number, kept) for thread in range(own, threads)])
        if own:
            call(0, ticket, stage.number)
        while parts_done(ticket) < stage.parts:
            time.sleep(0.00005 if own else 0.0005)
        kept.clear()  # or a late helper would hold a result that the next call could reuse
    finally:
        ticket[STOP] = 1


@functools.cache
def _acquiring_reader() -> Callable[[Any], int]:
    """After a plain read of DONE, an Arm core may still see a helper's results as they were."""
    from .assembly import I64
    from .loader import load

    return load("parts done", lambda ticket: ticket.of(I64).watch(DONE), "p", cached=True)


def lend(jobs: list[tuple[Any, ...]]) -> None:
    """Have a helper call each (function, *arguments, something to keep alive meanwhile)."""
    while len(_helpers) < len(jobs):
        _start_helper()
    for job in jobs:
        _jobs.put(job)


def helpers() -> list[int | None]:
    return [helper.ident for helper in _helpers]


def _start_helper() -> None:
    helper = threading.Thread(target=_help, args=[_jobs], name="micrograd_bp", daemon=True)
    helper.start()
    _helpers.append(helper)


def _help(jobs: SimpleQueue[Any]) -> None:
    while True:
        job = jobs.get()
        job[0](*job[1:-1])
        del job


def _forget_helpers() -> None:
    """A forked child has none of its parent's threads."""
    global _jobs
    _jobs = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
