"""An op and its local derivatives, as a textbook writes them.

The rules in `ops` are written for accuracy, not for reading: there tanh's slope is not 1 − y².
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...engine import Value
from ..graph.scene import is_infix, symbol
from ..render.text import raised

# One for each operand. a and b are the operands, and y is the result.
SLOPES = {
    "add": ("1", "1"),
    "sub": ("1", "−1"),
    "mul": ("{b}", "{a}"),
    "chain": ("{b}", "{a}"),
    "div": ("1 / {b}", "−{a} / {b}²"),
    "power": ("{b} × {a} ** ({b} − 1)", "{y} × log({a})"),
    "neg": ("−1",),
    "absolute": ("sign({a})",),
    "sqrt": ("1 / (2 × {y})",),
    "exp": ("exp({a})",),
    "expm1": ("exp({a})",),
    "log": ("1 / {a}",),
    "log1p": ("1 / (1 + {a})",),
    "log2": ("1 / ({a} × log(2))",),
    "log10": ("1 / ({a} × log(10))",),
    "sin": ("cos({a})",),
    "cos": ("−sin({a})",),
    "tan": ("1 + {y}²",),
    "arcsin": ("1 / sqrt(1 − {a}²)",),
    "arccos": ("−1 / sqrt(1 − {a}²)",),
    "arctan": ("1 / (1 + {a}²)",),
    "arctan2": ("{b} / ({a}² + {b}²)", "−{a} / ({a}² + {b}²)"),
    "sinh": ("cosh({a})",),
    "cosh": ("sinh({a})",),
    "tanh": ("1 − {y}²",),
    "sigmoid": ("{y} × (1 − {y})",),
    "softplus": ("sigmoid({a})",),
    "erf": ("2 × exp(−{a}²) / sqrt(π)",),
    "gaussian": ("−2 × {a} × {y} / {b}²", "2 × {a}² × {y} / {b}³"),
    "logsumexp": ("exp({own} − {y})",),
}
_CHOICES = {"maximum", "minimum", "where", "take"}
_PLACES = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def spelt(node: Value, operands: Sequence[str]) -> str:
    """Such as `w × x`, from the operands' names or from their numbers."""
    terms = list(map(_term, operands))
    if is_infix(node):
        return f" {symbol(node)} ".join(terms)
    if node._rule.name == "dot":
        n = len(terms) // 2
        products = [f"{w} × {x}" for w, x in zip(terms[:n], terms[n : 2 * n], strict=True)]
        return " + ".join(products + terms[2 * n :]) or "0"
    return f"{symbol(node)}({', '.join(operands)})"


def equal(*sides: str) -> str:
    """The sides that differ, joined by equals signs."""
    return " = ".join(dict.fromkeys(sides))


def through(node: Value, position: int) -> str:
    """Which use of an operand is meant, if the op has it more than once."""
    if sum(x is node._inputs[position] for x in node._inputs) == 1:
        return ""
    if node._rule.name == "dot":  # its terms are named one by one
        n = len(node._inputs) // 2
        if position == 2 * n:
            return "through the bias"
        position //= n
    if position >= len(_PLACES):
        return f"through operand {position + 1}"
    return f"through the {_PLACES[position]} operand"


def derivation(
    node: Value, position: int, names: list[str], figures: list[str], local: float, shown: str
) -> str:
    """Such as `v1 = h ** 2, so the local derivative is 2h = 2 × 6 = 12`.

    `names` and `figures` are those of the operands and then of the result.
    """
    op, premise = node._rule.name, f"{names[-1]} = {spelt(node, names[:-1])}"
    sides, reason = [], ""
    if op == "dot":
        n = len(node._inputs) // 2
        term = [position % n, n + position % n] if position < 2 * n else [position]
        premise = f"{names[-1]} has the term {' × '.join(_term(names[k]) for k in term)}"
        sides = [names[k] for k in term if k != position]
    elif op in ("relu", "leaky_relu"):
        on = not node._numbers[0] <= 0
        reason = f", as {names[0]} {'is not' if not on else 'is'} above 0"
        sides = [] if on or op == "relu" else [names[1 - position]]
    elif op in _CHOICES:
        verdict = {0.0: "is not chosen", 1.0: "is chosen"}.get(local, "is one of a tie")
        selects = position == 0 and op in ("where", "take")
        reason = f", as {names[position]} {'only selects' if selects else verdict}"
    elif op == "power" and not isinstance(node._inputs[1], Value):
        sides = _power_rule(node._numbers[1], names, figures)
    elif slopes := SLOPES.get(op):
        slope = slopes[min(position, len(slopes) - 1)]
        sides = [_filled(slope, words, position) for words in (names, figures)]
    use = f" {through(node, position)}".rstrip()
    return f"{premise}, so the local derivative is {equal(*sides, shown)}{use}{reason}"


def _power_rule(n: float, names: list[str], figures: list[str]) -> list[str]:
    if n in (0, 1):
        return []
    if n == 2:
        exponent = ""
    elif n % 1 == 0 and abs(n) < 100:
        exponent = "⁻" * (n < 1) + raised(abs(int(n) - 1))
    else:
        exponent = f" ** ({figures[1]} − 1)"
    name = _term(names[0], base=bool(exponent))
    times = "" if name[0].isalpha() and name[0] != "e" else " × "  # 2e1 would read as 20
    return [f"{figures[1]}{times}{name}{exponent}", f"{figures[1]} × {_term(figures[0])}{exponent}"]


def _filled(slope: str, words: list[str], position: int) -> str:
    def word(match: re.Match[str]) -> str:
        text = words[{"a": 0, "b": 1, "y": -1, "own": position}[match[1]]]
        alone = match[0] == slope or f"({match[0]})" in slope
        return text if alone else _term(text, base=slope.startswith(("²", "³"), match.end()))

    return re.sub(r"\{(\w+)\}", word, slope)


def _term(text: str, *, base: bool = False) -> str:
    """In brackets, if it is a negative number, a label such as `x1*w1`, or a² to be squared."""
    if base and set(text) & set(raised(1234567890)):
        return f"({text})"
    return f"({text})" if re.search(r"[-−+*/× ]", text) else text
