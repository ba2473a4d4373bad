"""Writes simple LaTeX as one would type it in a line, in symbols, which suit every language."""

import re

_SYMBOLS = {
    name: symbol
    for symbol, names in {
        "\xd7": "times cdot ast",
        "\xf7": "div",
        "\xb1": "pm",
        "\u2264": "le leq",
        "\u2265": "ge geq",
        "\u2260": "ne neq",
        "\u2248": "approx",
        "\u221a": "sqrt",
        "\u221e": "infty",
        "\u2192": "to rightarrow Rightarrow implies",
        "\u2026": "dots ldots cdots",
        "\\frac": "frac dfrac tfrac",
        "%": "%",
        "$": "$",
        "": "left right big Big ! text textbf textit mathrm mathbf mathit mathbb mathcal "
        "operatorname boxed displaystyle",
        " ": "quad qquad",
    }.items()
    for name in names.split()
}
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:begin|end)\{[A-Za-z*]+\}|(?<!\\)[&_~]", " "),
        (r"\^(?:\\circ|\{\\circ\})", "\xb0"),
        (r"\{([,.])\}", r"\1"),
        (r"frac\s*([0-9])([0-9])", r"frac{\1}{\2}"),
        (r"\\sqrt\[([0-9a-z]+)\]", "\\1\u221a"),
        (r"(?<=[}c])\s+\{", "{"),
    ]
]
_COMMAND = re.compile(r"\\([A-Za-z]+|[^A-Za-z])")
# Braces with no others in them. Those of a fraction wait for each other.
_INNERMOST = re.compile(
    r"\\frac\{(?P<above>[^{}]*)\}\{(?P<below>[^{}]*)\}"
    r"|(?<!\\frac)(?<!\})(?P<sign>[\^\u221a]?)\{(?P<group>[^{}]*)\}"
)
_ONE_TERM = re.compile(r"-?(?:[0-9.,]+|[^\W\d]+)")


def read_formula(latex: str) -> str:
    r"""A command that has no symbol here, such as \pi or \sin, is read by its name."""
    for pattern, replacement in _RESPELLINGS:
        latex = pattern.sub(replacement, latex)
    text, changed = _COMMAND.sub(_command, latex), 1
    while changed:
        text, changed = _INNERMOST.subn(_without_braces, text)
    return " ".join(re.sub(r"[\\{}]", " ", text).split())


def _command(command: re.Match[str]) -> str:
    return _SYMBOLS.get(command[1], f" {command[1]} " if command[1].isalpha() else " ")


def _without_braces(found: re.Match[str]) -> str:
    if found["group"] is None:
        return f" {_term(found['above'])}/{_term(found['below'])} "
    return f"{found['sign']}{_term(found['group'])} " if found["sign"] else f" {found['group']} "


def _term(text: str) -> str:
    return text.strip() if _ONE_TERM.fullmatch(text.strip()) else f"({text.strip()})"
