"""The progress bar of a training run."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from .history import History


@contextmanager
def progress_bar(wanted: bool | None, epochs: int) -> Iterator[Callable[[History], None]]:
    if wanted is None:
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        wanted = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda _: None
        return
    from tqdm import tqdm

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

    with tqdm(total=epochs, unit="epoch") as bar, ExitStack() as stack:
        # Threads would put back one another's streams.
        if sys.stdout and threading.current_thread() is threading.main_thread():
            stack.enter_context(redirect_stdout(_Beside(sys.stdout, erase)))
            stack.enter_context(redirect_stderr(_Beside(sys.stderr, erase)))
        yield show


class _Beside:
    """A stream that shares the bar's line, so that a callback's print does not run into it."""

    def __init__(self, stream: Any, erase: Callable[[], None]) -> None:
        self._stream, self._erase = stream, erase

    def write(self, text: str) -> int:
        self._erase()
        return int(self._stream.write(text) or 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
