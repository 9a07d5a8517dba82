"""Rows of text as Markdown, CSV and LaTeX. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # the first is the header

_NUMBER = re.compile(r"[-+]?\d[\d.]*(e[-+]?\d+)?")
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
    **{"[": "{[}", "*": "{*}"},  # which the end of the row before would take for its own
}


def as_markdown(rows: Rows, notes: Sequence[str] = ()) -> str:
    cells = [[_markdown_text(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in cells]
    return "\n\n".join(["\n".join(lines), *map(_markdown_text, notes)]) + "\n"


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_no_formula, row) for row in rows)
    return text.getvalue()


def as_latex(rows: Rows, caption: str) -> str:
    header, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex_text(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline", header, r"\hline", *body]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _no_formula(cell: str) -> str:
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
