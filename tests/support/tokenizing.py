"""Texts and vocabularies for comparing tokenizers."""

import os
import random
import unicodedata
from pathlib import Path

import pytest

from talkport.exporter.families.common.tokenizer import read_qwen_tokenizer
from tests.parity.test_published import PIECES

# Unicode 14's, as in Python 3.11. Libraries differ in which later characters they know.
ASSIGNED = [
    chr(c) for c in range(0x110000) if unicodedata.category(chr(c)) not in ("Cn", "Cs", "Co")
]
SCRIPTS = [
    (0x20, 0x7F),
    (0xA0, 0x250),  # Latin
    (0x300, 0x370),  # combining marks
    (0x370, 0x530),  # Greek, Cyrillic
    (0x590, 0x700),  # Hebrew, Arabic
    (0x900, 0xC00),  # Indic
    (0xE00, 0xE80),  # Thai
    (0x1100, 0x1200),  # Hangul's letters, which compose
    (0x1E00, 0x1F00),  # Vietnamese
    (0x2000, 0x2200),  # spaces, punctuation, fractions
    (0x3000, 0x3100),  # kana
    (0x4E00, 0xA000),
    (0xAC00, 0xD7A4),
    (0xFF00, 0xFFF0),  # full-width forms
    (0x1F300, 0x1F700),  # emoji
]
WORDS = [*PIECES, "Hello there", " the morning train", "we'Ve", "it'ſ", "1234567", "\u180e", "\x1c"]
WORDS += ["\x85", "\x00", " \n \n", "   ", "👩\u200d🚀", "नमस्ते", "مَرْحَبًا", "Tiếng Việt", "aaaaaaa"]
LLAMA_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RUNS = [run * 20_000 for run in ("a", " ", "你", "!", " \n", "ab")]


def generated_texts(count):
    choose, assigned = random.Random(0), set(ASSIGNED)
    alphabets = [[c for c in map(chr, range(*span)) if c in assigned] for span in SCRIPTS]

    def piece():
        if choose.random() < 0.5:
            return choose.choice(WORDS)
        return "".join(
            choose.choices(choose.choice([*alphabets, ASSIGNED]), k=choose.randint(1, 6))
        )

    return ["".join(piece() for _ in range(choose.randint(0, 12))) for _ in range(count)]


def published_qwen():
    if "TALKPORT_PUBLISHED" not in os.environ:
        pytest.fail("Set TALKPORT_PUBLISHED; see docs/contributing.md.", pytrace=False)
    folder = Path(os.environ["TALKPORT_PUBLISHED"], "qwen-tokenizer")
    return read_qwen_tokenizer(folder, 151936).definition


def with_llamas_settings(qwen):
    """Higgs has them: no normaliser, digits in threes, and known words that skip the merges."""
    split, byte_level = qwen["pre_tokenizer"]["pretokenizers"]
    steps = [split | {"pattern": {"Regex": LLAMA_SPLIT}}, byte_level]
    merges = [" ".join(pair) for pair in qwen["model"]["merges"][:20_000]]
    changes = {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": qwen["model"] | {"ignore_merges": True, "merges": merges},
    }
    return qwen | changes
