"""What a check returns, and how that shows itself as text and in a notebook."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from .symbols import Symbolic


@dataclass(frozen=True)
class Mistake:
    """One cause of a failed check. What is unknown, or does not apply, is None."""

    code: str
    message: str
    layer: int | None = None  # the index of the first layer where it shows
    name: str | None = None  # of the user's weight or method
    file: str | None = None
    line: int | None = None  # in that file, from 1
    fix: str | None = None  # the text that replaces the statement there
    cell: int | None = None  # of a notebook, from 1. `line` is then in that cell
    end_line: int | None = None  # the last of the lines that `fix` replaces


class Report:
    """The outcome of a check. It is true if there are no mistakes.

    It shows the title, the table, whose first row is its heading, the mistakes and the notes.
    Text is shown as given, so a check writes ASCII, or `Symbolic` text for its own formulas.
    Long prose is wrapped. A line that starts with a space, + or -, or has two spaces together,
    is code, and stays whole. A notebook highlights a cell that ends in WRONG.
    """

    def __init__(
        self,
        title: str,
        mistakes: Iterable[Mistake] = (),
        rows: Iterable[Sequence[str]] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.title = title
        self.mistakes = list(mistakes)
        self.rows = list(rows)
        self.notes = list(notes)

    @property
    def ok(self) -> bool:
        return not self.mistakes

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in self.rows)
        paragraphs = [_wrapped(label, text) for label, text in self._paragraphs()]
        return "\n\n".join(filter(None, [self.title, table, *paragraphs]))

    def __repr__(self) -> str:
        # pytest cuts the middle out of a long repr, so the cause goes first.
        if self.ok:
            return f"<{self.title}>"
        cause = self.mistakes[0].message.partition("\n")[0]
        return f"<{self.title} {cause} print() this for more.>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr>{''.join(_cell('td' if i else 'th', text) for text in row)}</tr>"
            for i, row in enumerate(self.rows)
        )
        paragraphs = "".join(
            f'<p style="white-space:pre-wrap">{escape(label)}{_lines(text)}</p>'
            for label, text in self._paragraphs()
        )
        # Without these classes, a notebook typesets whatever stands between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{escape(_symbols(self.title))}</b></p><table>{rows}</table>{paragraphs}</div>"
        )

    def _paragraphs(self) -> Iterator[tuple[str, str]]:
        yield from ((f"[{mistake.code}] ", mistake.message) for mistake in self.mistakes)
        yield from (("Note: ", note) for note in self.notes)


def _is_code(line: str) -> bool:
    return line.startswith((" ", "\t", "+", "-")) or "  " in line


def _wrapped(label: str, text: str) -> str:
    prose = textwrap.TextWrapper(
        96, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    lines = (label + text).split("\n")
    return "\n".join(line if _is_code(line) else prose.fill(line) for line in lines)


def _symbols(text: str) -> str:
    return text.symbols if isinstance(text, Symbolic) else text


def _lines(text: str) -> str:
    return "\n".join(
        f"<code>{escape(line)}</code>" if _is_code(line) else escape(line)
        for line in _symbols(text).split("\n")
    )


def _cell(tag: str, text: str) -> str:
    alarm = ";font-weight:bold;color:#e5484d" if text.endswith("WRONG") else ""
    style = f"text-align:left;padding-right:1.5em{alarm}"
    return f'<{tag} style="{style}">{escape(_symbols(text))}</{tag}>'


def listed(items: Sequence[object], most: int = 8) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
