"""What counts as text, and how long it may take to say."""

import unicodedata

from talkport.errors import InputError

EMPTY = "The text is empty. Give something to say."
MAX_CHARACTERS = 16 << 20

# A model that misses its stop runs on for minutes. These allow about twice an unhurried pace.
BASE_SECONDS = 10.0
_LETTER_SECONDS = 0.12
_WORD_SECONDS = 0.64  # a digit, a symbol or a CJK character is a word or a syllable in itself


def check_text(text: object, what: str, max_characters: int = MAX_CHARACTERS) -> str:
    if not isinstance(text, str):
        raise InputError(f"The {what} must be a string, not {type(text).__name__}.")
    if len(text) > max_characters:
        raise InputError(
            f"The {what} has {len(text):,} characters, but at most {max_characters:,} are taken. "
            "Split it into shorter pieces."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The {what} is not valid Unicode (see character {error.start}). Pass it as UTF-8."
        ) from error
    return text


def text_seconds(text: str) -> float:
    """What `text` adds to the time after which its speech counts as a runaway."""
    words = sum(
        unicodedata.category(c)[0] in "NS" or unicodedata.east_asian_width(c) == "W" for c in text
    )
    return _WORD_SECONDS * words + _LETTER_SECONDS * (len(text) - words)
