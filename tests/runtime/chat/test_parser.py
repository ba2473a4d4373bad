"""What of a reply is written, spoken and called, however its tokens fall."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talkport import ToolCall
from talkport.runtime.chat.parser import TAGS, ReplyParser, ReplyRules
from tests.support.tool_calls import written

CALL, OTHER = written("f", '{"a": "世"}'), written("g", "{}")
CALLED, OTHER_CALLED = ("f", '{"a": "世"}'), ("g", "{}")
THOUGHT = "<think>\nHm.\n</think>"


def parts_of(text, cuts, *, whole=True, **rules):
    """With a token's end at each of the bytes in `cuts`. Also, each token's bytes."""
    data = text.encode()
    ends = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    tokens = [data[start:end] for start, end in itertools.pairwise(ends)]
    parser = ReplyParser(tokens.__getitem__, ReplyRules(functions=("f", "g"), **rules))
    parts = [part for token in range(len(tokens)) for part in parser.add(token)]
    return parts + parser.end(whole=whole), tokens


def parse(text, cuts=(), **options):
    """What is written, what is spoken, and the calls."""
    parts, tokens = parts_of(text, cuts, **options)
    pieces = [part for part in parts if not isinstance(part, ToolCall)]
    for piece in pieces:  # the talker is given the tokens
        assert b"".join(tokens[token] for token in piece.tokens) in (b"", piece.text.encode())
    return (
        "".join(piece.text for piece in pieces if piece.shown),
        "".join(piece.text for piece in pieces if piece.spoken),
        [(part.name, part.arguments) for part in parts if isinstance(part, ToolCall)],
    )


def assert_parses(text, expected, **options):
    size = len(text.encode())
    for cuts in range(size), range(0, size, 3), *([cut] for cut in range(size)):
        assert parse(text, cuts, **options) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a < b, 世界.\n", (" a < b, 世界.\n", " a < b, 世界.\n", [])),
        (" \n", (" \n", "", [])),
        (f"\n{CALL}\n{OTHER}\n", ("", "", [CALLED, OTHER_CALLED])),
        (f"Wait.\n{CALL}", ("Wait.", "Wait.", [CALLED])),
        (f"Wait.\n{CALL}Done.\n", ("Wait.\nDone.", "Wait.\nDone.", [CALLED])),
        (f"{THOUGHT}\n\nYes.", (f"{THOUGHT}\n\nYes.", "Yes.", [])),
        (f"{THOUGHT}\n\n{CALL}", (THOUGHT, "", [CALLED])),
        (f"A {THOUGHT}B", (f"A {THOUGHT}B", "A B", [])),
        (f"<think>{CALL}</think>No.", (f"<think>{CALL}</think>No.", "No.", [])),
        ("A</think>B", ("A</think>B", "A B", [])),
        (f"A{THOUGHT}B", (f"A{THOUGHT}B", "A B", [])),
        (f"Wait.{CALL}{OTHER}Done", ("Wait. Done", "Wait. Done", [CALLED, OTHER_CALLED])),
        (f"Wait{CALL}, then", ("Wait, then", "Wait, then", [CALLED])),
        (f"稍等。{CALL}好的", ("稍等。好的", "稍等。好的", [CALLED])),
        (CALL.removesuffix("</tool_call>"), ("", "", [CALLED])),
        ('<tool_call>{"name":"g"}</tool_call>', ("", "", [OTHER_CALLED])),
        (written("f", odd := r'{"\"</tool_call><think>":1e999}'), ("", "", [("f", odd)])),
    ],
)
def test_calls_leave_the_text_and_only_the_answer_is_spoken(text, expected):
    assert_parses(text, expected)


@pytest.mark.parametrize(
    "bad",
    [
        written("f", '{"a": }'),
        written("f", '{"a": "b}'),
        written("f", "[1]"),
        written("unknown", "{}"),
        '<tool_call>{"name": "f", "parameters": {"a": 1}}</tool_call>',
        "<tool_call></tool_call>",
    ],
)
def test_a_malformed_call_is_written_unspoken_and_the_next_is_made(bad):
    assert_parses(f"A {bad} B\n{CALL}", (f"A {bad} B", "A  B", [CALLED]))


@pytest.mark.parametrize("arguments", ['{"a":' * 5000, '"a" ' * 5000 + '"</tool_call>'])
def test_a_runaway_call_is_only_text(arguments):
    assert parse(text := f"<tool_call>{arguments}") == (text, "", [])
    assert parse(text := written("f", arguments)) == (text, "", [])


@pytest.mark.parametrize("block", [CALL, THOUGHT])
def test_a_block_that_is_cut_off_anywhere_is_written_unspoken(block):
    for end, cuts in itertools.product(range(1, len(block)), ([], range(200))):
        expected = f"A{block[:end]}", "A", [OTHER_CALLED]
        assert parse(f"{OTHER}A{block[:end]}", cuts, whole=False) == expected


@pytest.mark.parametrize(
    ("text", "stops", "expected"),
    [
        ("One 世界 two", ["界 t"], ("One 世", "One 世", [])),
        ("aaab", ["aab"], ("a", "a", [])),
        ("abcd", ["abcd", "c"], ("ab", "ab", [])),
        ("The EN", ["END"], ("The EN", "The EN", [])),
        (f"{THOUGHT}Yes", ["m."], ("<think>\nH", "", [])),
        (f"A{CALL}{OTHER}", ["</tool_call>"], ("A", "A", [CALLED])),
    ],
)
def test_a_reply_ends_before_the_first_stop_text_to_be_completed(text, stops, expected):
    assert_parses(text, expected, stops=stops)


def test_reasoning_that_the_prompt_opened_is_not_spoken():
    text, opening = THOUGHT.removeprefix("<think>\n"), "<think>\n"
    assert_parses(f"{text}\n\nYes.", (f"{THOUGHT}\n\nYes.", "Yes.", []), opening=opening)
    assert_parses(CALL, (opening + CALL, "", []), opening=opening, stops=["think"])


def test_without_parallel_calls_the_first_ends_the_reply():
    assert_parses(f"A\n{CALL}B{OTHER}", ("A", "A", [CALLED]), parallel_calls=False)


def test_plain_text_keeps_its_tokens_and_waits_only_while_it_may_be_more():
    tokens = [b"Hi", b".\n", b"<", b"3", b"", b"\xe4\xb8", b"\x96", b" E", b"x", b"!\n"]
    parser = ReplyParser(tokens.__getitem__, ReplyRules(stops=["END"]))
    steps = [*map(parser.add, range(len(tokens))), parser.end(whole=True)]
    spoken = [[token for piece in step if piece.spoken for token in piece.tokens] for step in steps]
    assert spoken == [[0], [], [], [1, 2, 3], [4], [], [5, 6], [], [7, 8], [], [9]]


fragments = [*TAGS, CALL, "<", "<tool", "_call>", '"', "\\", "\n", " ", "a", "b", "世"]
texts = st.lists(st.sampled_from(fragments), max_size=10).map("".join)
stop_texts = st.lists(st.sampled_from(["ab", "b\n", "世<", "call>a"]), max_size=2)


@settings(max_examples=300)
@given(texts, st.sets(st.integers(0, 150)), stop_texts, st.booleans())
def test_any_reply_is_the_same_in_any_tokens_and_loses_nothing(text, cuts, stops, whole):
    shown, spoken, calls = expected = parse(text, stops=stops, whole=whole)
    for ends in cuts, range(1000):
        assert parse(text, ends, stops=stops, whole=whole) == expected
    prefixes = (text[:end] for end in range(len(text) + 1))
    kept = next((p.removesuffix(s) for p in prefixes for s in stops if p.endswith(s)), text)
    assert set(calls) <= {CALLED}
    assert "name" not in spoken
    if not calls:
        assert shown == kept
    for letter in "b世":  # those of a call are in its arguments
        assert (shown + "".join(arguments for _, arguments in calls)).count(letter) == kept.count(
            letter
        )
