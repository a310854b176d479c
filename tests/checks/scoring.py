"""Scores check_backprop on programs: python tests/checks/scoring.py [-v] [FOLDER] [PATTERN]

A program defines case(), which returns the arguments of check_backprop. It is faulty if a line ends
in `# FAULT`, and right otherwise. A right program may also list slips: `#: name | text` stands for
the faulty program in which that text replaces the line above. Lines with one name slip together;
`\\n` in the text starts another line.
"""

import ast
import copy
import re
import sys
import tempfile
import textwrap
import time
import types
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import micrograd_bp as bp

PROGRAMS = Path(__file__).parent / "programs"


@dataclass
class Case:
    name: str
    source: str
    right_source: str | None = None

    @property
    def faults(self):
        lines = self.source.splitlines()
        return {i for i, line in enumerate(lines, 1) if line.endswith("# FAULT")}


def cases(folder=PROGRAMS):
    for path in sorted(Path(folder).glob("*.py")):
        text = path.read_text(encoding="utf-8")
        right = with_slip(text, None)
        yield Case(path.stem, right)
        for slip in dict.fromkeys(re.findall(r"#: (\w+) \|", text)):
            yield Case(f"{path.stem}-{slip}", with_slip(text, slip), right)


def with_slip(text, slip):
    lines = []
    for line in text.splitlines():
        match = re.fullmatch(r"(\s*)#: (\w+) \| ?(.*)", line)
        if not match:
            lines.append(line)
        elif match[2] == slip:
            parts = match[3].split("\\n")
            lines[-1:] = [f"{match[1]}{part}  # FAULT" if part else "" for part in parts]
    return "\n".join(lines) + "\n"


def load(source, folder):
    """The arguments that the program's case() gives, run from a file of its own."""
    path = Path(tempfile.mkdtemp(dir=folder)) / "net.py"
    path.write_text(source, encoding="utf-8")
    module = sys.modules["net"] = types.ModuleType("net")
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        del sys.modules["net"]
    return module.case()


def statement_at(source, line):
    starting = [
        n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.stmt) and n.lineno == line
    ]
    return range(line, max(node.end_lineno for node in starting) + 1)


def apply_fixes(source, mistakes):
    for mistake in sorted(mistakes, key=lambda m: -m.line):
        lines, span = source.splitlines(), statement_at(source, mistake.line)
        assert mistake.end_line == span[-1]
        indent = re.match(r"\s*", lines[span.start - 1])[0]
        lines[span.start - 1 : span.stop - 1] = textwrap.indent(mistake.fix, indent).splitlines()
        source = "\n".join(lines) + "\n"
    return source


def numbers_in(item, depth=0):
    if isinstance(item, np.ndarray | float):
        return list(np.ravel(item))
    parts = vars(item) if hasattr(item, "__dict__") and not callable(item) else item
    if isinstance(parts, dict):
        parts = [part for key, part in parts.items() if not re.search("cache|^[azh]s?$", str(key))]
    if not isinstance(parts, list | tuple) or depth > 6:
        return []
    return [number for part in parts for number in numbers_in(part, depth + 1)]


def outcome(source, folder):
    """What a program computes, with no help from check_backprop."""
    loss, backward, params, *args = load(source, folder)
    if loss != backward:
        loss(params, *copy.deepcopy(args))
    return numbers_in([backward(params, *args), params])


@dataclass
class Score:
    report: object
    seconds: float
    named: bool = False  # every line named is at fault
    offered: bool = False
    works: bool = False
    restores: bool = False  # the fixed program computes what the right one does


def score(case, folder):
    arguments, start = load(case.source, folder), time.process_time()
    report = bp.check_backprop(*arguments)
    result = Score(report, time.process_time() - start)
    lines = [m.line for m in report.mistakes if m.line]
    result.named = bool(lines) and any(
        case.faults & set(statement_at(case.source, line)) for line in lines[:1]
    )
    if fixes := [m for m in report.mistakes if m.fix is not None]:
        fixed = apply_fixes(case.source, fixes)
        result.offered, result.works = True, bp.check_backprop(*load(fixed, folder)).ok
        if case.right_source:
            ours, theirs = outcome(fixed, folder), outcome(case.right_source, folder)
            result.restores = len(ours) == len(theirs) and np.allclose(ours, theirs)
    return result


def main(folder=PROGRAMS, word="", verbose=False):
    right, faulty = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases(folder):
            if re.search(word, case.name):
                result = score(case, scratch)
                (faulty if case.faults else right).append(result)
                flags = {"FALSE ALARM": not result.report.ok}
                if case.faults:
                    flags = {"MISSED": result.report.ok, "LINE": not result.named}
                    flags |= {
                        "NO FIX": not result.offered,
                        "BAD FIX": result.offered > result.works,
                    }
                    flags["OTHER"] = bool(case.right_source) and result.works > result.restores
                fixes = " ;; ".join(m.fix for m in result.report.mistakes if m.fix)
                print(
                    f"{case.name:36} {result.seconds:4.1f} s",
                    *filter(flags.get, flags),
                    repr(fixes),
                )
                if verbose:
                    print(result.report, end="\n\n")
    print(f"right programs: {len(right)}, false alarms: {sum(not r.report.ok for r in right)}")
    print(
        f"faulty programs: {len(faulty)}, caught: {sum(not r.report.ok for r in faulty)},",
        f"line named: {sum(r.named for r in faulty)}, working fix: {sum(r.works for r in faulty)},",
        f"fix that does not work: {sum(r.offered > r.works for r in faulty)}",
    )


if __name__ == "__main__":
    main(*(arg for arg in sys.argv[1:] if arg != "-v"), verbose="-v" in sys.argv)
