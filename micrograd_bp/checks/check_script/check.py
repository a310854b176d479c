"""`check_script`: runs the check in a child process, under a time limit."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .report import ScriptReport

_PACKAGES = str(Path(__file__).parents[3])
# The script's folder must not shadow our imports, and the child must get this very package.
_START = (
    "import sys; sys.path[0] = sys.argv.pop(1); import micrograd_bp; del sys.path[0];"
    "from micrograd_bp.checks.check_script.child import main; main()"
)


def check_script(
    path: str | os.PathLike[str], *, args: Sequence[str] = (), timeout: float = 60
) -> ScriptReport:
    """Check the backpropagation in a script or a notebook, exactly as it is.

    It finds the training loop, the weights and the loss, and reports as `check_backprop` does.
    `args` are the script's own arguments. The script runs in its own folder, in a child process
    that ends after `timeout` seconds. That is no sandbox. Pyodide has no processes, so there it
    runs in this one, and the time is looked at only as each turn of a loop begins.

    The report is true only if the script was checked and is right. Its `.status` is 0 for that,
    1 for a mistake, and 2 if nothing could be checked.
    """
    if isinstance(args, str):
        raise TypeError(f"args must be a list of strings, as in args={args.split()!r}")
    if not 0 < timeout < 1e6:
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    script = Path(path).absolute()
    script.open("rb").close()  # for its errors
    words = [str(arg) for arg in args]
    if sys.platform == "emscripten":
        from .child import in_this_process

        return in_this_process(str(script), words, timeout)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "report")
        job = json.dumps([str(script), words, timeout, str(result)])
        status = _run(job, script.parent, folder, timeout)
        if result.exists():
            return ScriptReport.from_dict(json.loads(result.read_bytes()))
        stack = result.with_suffix(".stack")
        frames = stack.read_text(errors="replace") if stack.exists() else ""
    if status is not None and not frames:
        return ScriptReport.unchecked(f"Its process ended with status {status}, before a verdict.")
    places = re.findall(r'File "(.*)", line (\d+)', frames)
    own = [f"{Path(file).name}:{line}" for file, line in places if str(script.parent) in file]
    return ScriptReport.unchecked(
        f"It was stopped after {timeout:g} s{''.join(f', at {place}' for place in own[:1])}. "
        "Look for a loop that does not end. Or give it less data, or a longer timeout."
    )


def _run(job: str, home: Path, scratch: str, timeout: float) -> int | None:
    """The child's exit status, or None if it had to be killed."""
    settings = {"MPLBACKEND": "agg", "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": scratch}
    settings["OPENBLAS_NUM_THREADS"] = "1"  # threads cost more than they save on small batches
    environment = {k: v for k, v in os.environ.items() if not k.endswith("DISPLAY")} | settings
    child = subprocess.Popen(
        [sys.executable, "-c", _START, _PACKAGES, job],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=home,
        env=environment,
        start_new_session=True,  # a group of its own, so that its children can be ended with it
    )
    try:
        return child.wait(timeout + 5)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.wait()
