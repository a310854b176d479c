"""The playground's side of Python. Each view's function calls the library, and answers in JSON."""

from __future__ import annotations

import json
import sys
import traceback
import warnings

from .expression import EXPRESSION, expression
from .network import network
from .plots import NoPlots
from .results import Json
from .script import opened, script

sys.meta_path.append(NoPlots("plots"))
warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
VIEWS = {view.__name__: view for view in (expression, network, script, opened)}


def answer(request: str) -> str:
    """A view fills in its result as it goes, so an error does not lose what came before it."""
    asked, result = json.loads(request), {}
    try:
        VIEWS[asked["name"]](result, **asked["input"])
    except BaseException as error:  # the user's code may call sys.exit
        result |= described(error)
    return json.dumps(result)


def described(error: BaseException) -> Json:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == EXPRESSION]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename == EXPRESSION:
        lines, text = [error.lineno or 1], error.msg
    if isinstance(error, ModuleNotFoundError):
        text += ". The playground has micrograd_bp, NumPy and the standard library"
    if not lines:
        return {"error": text}
    return {"error": f"Line {lines[-1]}: {type(error).__name__}: {text}", "line": lines[-1]}
