"""Where a script runs: a process that gets its job as JSON, and writes the report as JSON."""

from __future__ import annotations

import faulthandler
import importlib
import json
import linecache
import os
import random
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from ..check_backprop.check import stopped
from ..check_backprop.deep_copy import is_users_file
from ..check_backprop.failures import ProgramError
from ..overlay import refuse_other_writes
from ..quiet import quietly
from .report import ScriptReport, Unchecked
from .watching import Watcher


def examine(path: str, args: list[str], seconds: float) -> ScriptReport:
    random.seed(0)  # so that a script that does not seed gets the same report each time
    np.random.seed(0)
    try:
        report = quietly(lambda: Watcher(path, time.monotonic() + seconds).check(args))
    except Unchecked as reason:
        return ScriptReport.unchecked(*reason.args)
    except ProgramError as failure:
        return ScriptReport.unchecked(f"A step fails at other weights. {stopped(failure).message}")
    except Exception:
        trace = traceback.format_exc(-4)
        return ScriptReport.unchecked(
            f"This is a fault in micrograd_bp. Please report it.\n{trace}"
        )
    return ScriptReport.of(report)


def in_this_process(path: str, args: list[str], seconds: float) -> ScriptReport:
    """Afterwards the script's modules are forgotten, so that a later check reads them anew."""
    modules, folder, words = sys.modules.copy(), os.getcwd(), sys.argv
    paths, finders = sys.path.copy(), sys.meta_path.copy()
    try:
        os.chdir(os.path.dirname(path))
        linecache.checkcache()  # which keeps a notebook's cells
        importlib.invalidate_caches()
        return quietly(lambda: examine(path, args, seconds))  # which restores the random state
    finally:
        os.chdir(folder)
        sys.argv, sys.path[:], sys.meta_path[:] = words, paths, finders
        for name in sys.modules.keys() - modules.keys():
            if is_users_file(getattr(sys.modules[name], "__file__", None) or "<frozen>"):
                del sys.modules[name]
        sys.modules["__main__"] = modules["__main__"]


def main() -> None:
    path, args, seconds, result = json.loads(sys.argv[1])
    refuse_other_writes()
    with open(f"{result}.stack", "w") as stack:
        # It ends by itself if its parent is gone, and shows where it was.
        faulthandler.dump_traceback_later(seconds, exit=True, file=stack)
        report = examine(path, args, seconds)
        Path(result).write_text(json.dumps(report.as_dict()), encoding="utf-8")
        os._exit(0)  # past the script's own threads and exit handlers


if __name__ == "__main__":
    main()
