"""Token ids against the `tokenizers` library's."""

import json
import os
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from talkport.exporter.families.common.tokenizer import read_qwen_tokenizer
from talkport.runtime.text.checks import BASE_SECONDS, text_seconds
from talkport.runtime.text.tokenizer import Tokenizer
from tests.cpp.probe import BUNDLE_ERROR, check_refused, probe
from tests.test_published import PIECES

pytestmark = pytest.mark.cpp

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


@pytest.fixture(scope="module")
def texts():
    choose, assigned = random.Random(0), set(ASSIGNED)
    alphabets = [[c for c in map(chr, range(*span)) if c in assigned] for span in SCRIPTS]

    def piece():
        if choose.random() < 0.5:
            return choose.choice(WORDS)
        return "".join(
            choose.choices(choose.choice([*alphabets, ASSIGNED]), k=choose.randint(1, 6))
        )

    return ["".join(piece() for _ in range(choose.randint(0, 12))) for _ in range(10_000)]


@pytest.fixture(scope="module")
def qwen():
    if "TALKPORT_PUBLISHED" not in os.environ:
        pytest.fail("Set TALKPORT_PUBLISHED; see docs/testing.md.", pytrace=False)
    return read_qwen_tokenizer(Path(os.environ["TALKPORT_PUBLISHED"], "qwen-tokenizer"), 151936)


@pytest.fixture
def tiny(bundle):
    return json.loads((bundle / "tokenizer.json").read_bytes())


def check_ids(definition, texts):
    (answer,) = probe("tokenize", [{"tokenizer": definition, "texts": texts}])
    found = np.split(answer["tokens"], np.flatnonzero(answer["tokens"] < 0) + 1)[:-1]
    encode = Tokenizer(json.dumps(definition)).encode
    pairs = zip(texts, found, strict=True)
    assert [text[:100] for text, ids in pairs if ids[:-1].tolist() != encode(text)] == []


@pytest.mark.parametrize("name", ["qwen3-tts-wide", "higgs-tiny"])
def test_a_bundles_own_vocabulary(bundles, texts, name):
    check_ids(json.loads((bundles(name) / "tokenizer.json").read_bytes()), texts)


def test_the_published_qwen_vocabulary(qwen, texts):
    check_ids(qwen, [*texts, *(run * 20_000 for run in ("a", " ", "你", "!", " \n", "ab"))])


def test_llamas_settings_on_that_vocabulary(qwen, texts):
    """Higgs has them: no normaliser, digits in threes, and known words that skip the merges."""
    split, byte_level = qwen["pre_tokenizer"]["pretokenizers"]
    steps = [split | {"pattern": {"Regex": LLAMA_SPLIT}}, byte_level]
    merges = [" ".join(pair) for pair in qwen["model"]["merges"][:20_000]]
    changes = {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": qwen["model"] | {"ignore_merges": True, "merges": merges},
    }
    check_ids(qwen | changes, texts)


def test_every_character_adds_to_the_budget_what_it_does_in_python(tiny):
    blocks = ["".join(ASSIGNED[i : i + 16]) for i in range(0, len(ASSIGNED), 16)]
    (answer,) = probe("tokenize", [{"tokenizer": tiny, "texts": blocks}])
    assert answer["seconds"].tolist() == [BASE_SECONDS + text_seconds(text) for text in blocks]


def test_what_is_not_implemented_is_refused(tiny):
    split, byte_level = tiny["pre_tokenizer"]["pretokenizers"]

    def steps(*given):
        return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": given}}

    changes = {
        "added_tokens": {"added_tokens": [{"id": 0, "content": "<s>"}]},
        "post_processor": {"post_processor": {"type": "TemplateProcessing"}},
        "truncation": {"truncation": {"max_length": 8}},
        "NFKC": {"normalizer": {"type": "NFKC"}},
        "Digits": steps({"type": "Digits"}, byte_level),
        "end in ByteLevel": steps(byte_level, split),
        "isolates": steps(split | {"behavior": "Removed"}, byte_level),
        "empty text": steps(split | {"pattern": {"Regex": "a*"}}, byte_level),
        "add_prefix_space": steps(byte_level | {"add_prefix_space": True}),
        "other than BPE": {"model": {"type": "Unigram"}},
        "dropout": {"model": tiny["model"] | {"dropout": 0.1}},
        "end_of_word_suffix": {"model": tiny["model"] | {"end_of_word_suffix": "</w>"}},
        "lacks some bytes": {"model": tiny["model"] | {"vocab": {"a": 0}, "merges": []}},
    }
    answers = probe("tokenize", [{"tokenizer": tiny | each} for each in changes.values()], texts=[])
    for words, answer in zip(changes, answers, strict=True):
        check_refused(answer, BUNDLE_ERROR, words)
