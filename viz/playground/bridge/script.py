"""Opens a script, checks it, and applies its fixes."""

from __future__ import annotations

import base64
import io
import re
import shutil
import textwrap
import tokenize
from collections.abc import Sequence
from pathlib import Path

import micrograd_bp as bp
from micrograd_bp.checks.check_script.sources import parts_of
from micrograd_bp.checks.report import Mistake

from .results import Json, Refusal, as_json

FOLDER = Path("/tmp/playground")
SCRIPT = FOLDER / "script.py"
ONLY_NUMPY = (
    "The playground has only NumPy and the standard library, and it draws no plots. Add your own "
    "modules above. For other packages, install micrograd_bp and run `micrograd-bp check`."
)


def script(result: Json, code: str, files: Sequence[Json]) -> None:
    store(files)
    # A line such as `# coding: gbk` says how Python will read it.
    SCRIPT.write_text(code, tokenize.detect_encoding(io.BytesIO(code.encode()).readline)[0])
    report = bp.check_script(SCRIPT)
    own = [mistake for mistake in report.mistakes if mistake.file == str(SCRIPT)]
    result["report"] = as_json(report)
    result["marks"] = [{"line": x.line, "message": x.message} for x in own]
    fixes = [mistake for mistake in report.mistakes if mistake.fix]
    if fixes and all(mistake in own for mistake in fixes):
        result["fixed"] = with_fixes(code, fixes)
    if report.status == 2 and "ModuleNotFoundError" in report.mistakes[0].message:
        result["report"]["notes"].append(ONLY_NUMPY)


def with_fixes(code: str, fixes: Sequence[Mistake]) -> str:
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {x.start[0]: f"  {x.string}" for x in tokens if x.type == tokenize.COMMENT}
    lines = code.split("\n")
    for each in sorted(fixes, key=lambda mistake: -mistake.line):
        indent = re.match(r"\s*", lines[each.line - 1])[0]
        new = textwrap.indent(each.fix, indent) + comments.get(each.end_line, "")
        lines[each.line - 1 : each.end_line] = [new]
    return "\n".join(lines)


def opened(result: Json, files: Sequence[Json]) -> None:
    (path,) = store(files)
    if path.suffix not in (".py", ".ipynb"):
        raise Refusal(f"{path.name} is no .py or .ipynb file. Data goes in the field beside it.")
    try:
        result["code"] = "\n".join(text for _, text in parts_of(str(path)))
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
        raise Refusal(f"{path.name} is no Python script or notebook: {error}") from None


def store(files: Sequence[Json]) -> list[Path]:
    """The folder then holds just these."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    paths = [FOLDER / file["name"] for file in files]
    for path, file in zip(paths, files, strict=True):
        path.write_bytes(base64.b64decode(file["base64"]))
    return paths
