"""The progress bar of a training run."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from .history import History


def with_progress(wanted: bool | None, epochs: int, run: Callable[[Any], None]) -> None:
    """Call `run` with a function that shows a History."""
    if wanted is None:
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        wanted = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        return run(lambda _: None)
    from tqdm import tqdm

    if sys.platform == "emscripten":
        tqdm.monitor_interval = 0  # or it warns that it cannot start a thread
    drawn = True

    def show(history: History) -> None:
        nonlocal drawn
        curves = {"loss": history.loss, "validation": history.validation_loss}
        bar.set_postfix({name: c[-1] for name, c in curves.items() if c}, refresh=False)
        drawn = bar.update(len(history.loss) - bar.n) or drawn

    def erase() -> None:
        nonlocal drawn
        if drawn:
            drawn = False
            bar.clear()

    streams = sys.stdout, sys.stderr
    with tqdm(total=epochs, unit="epoch") as bar:
        # Threads would put back one another's streams.
        if not sys.stdout or threading.current_thread() is not threading.main_thread():
            return run(show)
        try:
            sys.stdout, sys.stderr = (_Beside(stream, erase) for stream in streams)
            run(show)
        finally:
            sys.stdout, sys.stderr = streams


class _Beside:
    """A stream that shares the bar's line, so that a callback's print does not run into it."""

    def __init__(self, stream: Any, erase: Callable[[], None]) -> None:
        self._stream, self._erase = stream, erase

    def write(self, text: str) -> int:
        self._erase()
        return int(self._stream.write(text) or 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
