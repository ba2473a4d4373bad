"""Writes raised and lowered text, and MathML, on one line, so that numbers stay what they were."""

from collections.abc import Mapping

import regex

from talkport.cli.books.book import Omissions

UP, DOWN, LEVEL = "\ufdd0", "\ufdd1", "\ufdd2"  # in a text: either of the first two, until the last

_INNER = f"[^{UP}{DOWN}{LEVEL}]"
_SHIFTED = regex.compile(f"([{UP}{DOWN}])({_INNER}*){LEVEL}")
_LEFT_OVER = str.maketrans({UP: "^", DOWN: " ", LEVEL: " "})  # around others
_FRACTION = regex.compile(rf"{UP}(\d+){LEVEL} ?[/\u2044] ?{DOWN}(\d+){LEVEL}")
_CENTS = regex.compile(rf"(\p{{Sc}} ?[\d,]{{1,12}})\.?{UP}\.?(\d\d){LEVEL}")
_SIGN_OR_BRACKETED = regex.compile(r"[*†‡§¶※↩↑]+|\[[^\[\]]{1,20}\]|[(\uff08]?[注註]?\d+[)\uff09]")
_NUMBERS = regex.compile(r"\d{1,3}(?:[,\u2013-] ?\d{1,3})*")
# These three are matched backwards.
_AFTER_STOP = regex.compile(r"(?r)[\p{Terminal_Punctuation}\p{Pf}\"]")
_AFTER_TERM = regex.compile(r"(?r)[\d)]|\b\p{L}")
_AFTER_WORD = regex.compile(r"(?r)[^\s\p{Ps}\p{Pi}\p{Pd}\p{Cn}]")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_TERM = regex.compile(r"[-\u2212]?[\w.,]*|\([^()]*\)")
_INVISIBLE = regex.compile(r"[\u2061-\u2064]")  # such as the times of 2x


def is_note_sign(text: str) -> bool:
    return bool(_SIGN_OR_BRACKETED.fullmatch(text))


def levelled(text: str, omissions: Omissions) -> str:
    """10^6, m², H2O, 4th and 1 1/2. A note's mark goes."""

    def written(shifted: regex.Match[str]) -> str:
        inner, before = shifted[2].strip(), text[max(shifted.start() - 2, 0) : shifted.start()]
        if not inner:
            return shifted[2]
        if shifted[1] == DOWN:
            said = _lowered(before, inner)
        elif is_note_sign(inner) or (_NUMBERS.fullmatch(inner) and _AFTER_STOP.match(before)):
            said = omissions.take("note mark", inner)
        else:
            said = _raised(before, inner)
        joins_digits = (before + said)[-1:].isdigit() and text[
            shifted.end() : shifted.end() + 1
        ].isdigit()
        return shifted[2].replace(inner, said) + " " * joins_digits

    if UP not in text and DOWN not in text and LEVEL not in text:
        return text
    text = _CENTS.sub(r"\1.\2", _FRACTION.sub(r" \1/\2", text))
    return _SHIFTED.sub(written, text).translate(_LEFT_OVER)


def _raised(before: str, inner: str) -> str:
    if not _AFTER_WORD.match(before):  # a verse's number, or an isotope's
        return f"{inner} "
    if inner.isdecimal() and before[-1].isalpha():
        return inner.translate(_SUPERSCRIPTS)
    if inner.isalpha():  # which ends an ordinal or an abbreviation, unless it is a usual exponent
        return f"^{inner}" if inner in "ijknpxyz" and _AFTER_TERM.match(before) else inner
    return f"^{_grouped(inner)}" if any(map(str.isdigit, inner)) else " " * (" " in inner) + inner


def _lowered(before: str, inner: str) -> str:
    if not inner.isdecimal():
        return f" {inner} "
    return inner.translate(_SUBSCRIPTS) if before[-1:].isdigit() else inner


def math_text(name: str, attributes: Mapping[str, str], children: list[str]) -> str:
    """Of a MathML element, from that of its children."""
    match name, [_grouped(child) for child in children]:
        case "mfrac", [above, below]:
            return f"{above}/{below}"
        case "msup", [base, power]:
            return f"{base}^{power}" if any(map(str.isalnum, power)) else base + children[1]
        case (("msubsup" | "munderover"), [_, index, power]):
            return f"{children[0]} {index} ^{power}"
        case "msqrt", _:
            return f"√{_grouped(' '.join(children))}"
        case "mroot", [base, index]:
            return f"{base}^(1/{index})"
        case "mfenced", _:
            return attributes.get("open", "(") + ", ".join(children) + attributes.get("close", ")")
        case (("mtable" | "mtr"), _):
            return ("; " if name == "mtable" else ", ").join(filter(None, children))
    return " ".join(_INVISIBLE.sub(" ", " ".join(children)).split())


def _grouped(text: str) -> str:
    return text if len(text) < 2 or _TERM.fullmatch(text) else f"({text})"
