"""`pronounce`, `pauses` and `normalize`, and the silence between segments."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import talkport
from talkport import InputError
from talkport.engines.bundle import open_bundle
from talkport.runtime.options import StreamOptions
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.segment_queue import SegmentQueue
from talkport.runtime.text.inbox import End
from tests.support import error_line, run, seeded
from tests.support.numbers import NUMBERS, SAYINGS

pytestmark = pytest.mark.filterwarnings("ignore:.*(was cut|stopped before)")  # random weights


@pytest.fixture(scope="module")
def demo():
    with talkport.load("demo") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def read(bundles):
    """The segments of a whole text or of fragments, each after any pause that was asked for."""
    prompts = PromptBuilder(open_bundle(bundles("higgs-tiny", context=2048)))

    def segments(text, *, finish=True, **options):
        whole, found = text if isinstance(text, str) else None, []
        options = StreamOptions(by_sentence=True, **options)
        queue = SegmentQueue(prompts, whole, options, None, None, None)
        for fragment in () if whole else text:
            queue.add_text(fragment)
        if finish:
            queue.inbox.put(End.FINISHED)
        while (segment := queue.open_next()) and segment is not End.FINISHED:
            found += [queue.asked] * bool(queue.asked) + [segment.text]
            queue.close_current(None)
        return found + [queue.asked] * bool(queue.asked)

    return segments


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Ask Nguyen in new york.", {"pronounce": SAYINGS}, ["Ask win in noo york."]),
        ("A new nguyen, Nguyens.", {"pronounce": SAYINGS}, ["A knew nguyen, Nguyens."]),
        ("我在重庆。", {"pronounce": {"重庆": "崇庆"}}, ["我在崇庆。"]),
        ("I laugh [laugh]", {"pronounce": {"laugh": "laff"}}, ["I laff [laugh]"]),
        ("Use 3M.", {"pronounce": {"3M": "3 em"}, "normalize": True}, ["Use three em."]),
        (
            "[SPEAKER1] 2 [in 3 voices] <x1>",
            {"normalize": True},
            ["[SPEAKER1] two [in 3 voices] <x1>"],
        ),
        (
            "An <|phoneme_start|>EH1 N 2<|phoneme_end|> 2",
            {"normalize": True},
            ["An <|phoneme_start|>EH1 N 2<|phoneme_end|> two"],
        ),
        ("One [pause 500ms] two.[pause]", {"pauses": True}, ["One", 0.5, "two.", 1]),
        ("[Pause: 2 s][pause 1,5] One", {"pauses": True, "speed": 2}, [7, "One"]),
        ("Pay 5 [pause 2s] 6", {"pauses": True, "normalize": True}, ["Pay five", 2, "six"]),
        ('Is "it [pause 1s]?" So [pause 0s]', {"pauses": True}, ['Is "it?"', 1, "So", 0.001]),
        ("किताब कि", {"pronounce": {"कि": "X", "ताब": "Y"}}, ["किताब X"]),
        ("Zoe\u0308, Zoe", {"pronounce": {"Zo\xeb": "zo ee", "Zoe": "zo"}}, ["zo ee, zo"]),
        (
            "[music start] [music end]\n\n[tape start]",
            {},
            ["[music start] [music end]", "[tape start]"],
        ),
        ("One [pause 2s] 2", {}, ["One [pause 2s] 2"]),
    ],
)
def test_whole_and_letter_by_letter(read, text, options, expected):
    assert read(text, **options) == read(list(text), **options) == expected


PIECES = [
    "new",
    " york",
    " ",
    "Nguyen",
    "$",
    "1",
    ",234",
    ".5",
    "0",
    "%",
    " May",
    ". ",
    "\n\n",
    "好",
]
PIECES += ["?", "。", "[pause", " 1s]", "[laugh]", "[", "]", " km", "It"]


@given(st.lists(st.sampled_from(PIECES), max_size=14), st.integers(1, 7))
def test_however_text_arrives_it_is_read_the_same(read, pieces, size):
    text = "So " + "".join(pieces)
    options = {"pronounce": SAYINGS, "normalize": True, "pauses": True, "language": "en"}

    def outcome(given):
        try:
            return read(given, **options)
        except InputError as error:
            return str(error)

    assert outcome([text[i : i + size] for i in range(0, len(text), size)]) == outcome(text)


def test_live_text_holds_back_an_unfinished_number_and_no_finished_sentence(read):
    assert read(["It is over. Pay £1,2"], finish=False, normalize=True) == ["It is over."]
    assert read(["It is over. Pay $1,2"], finish=False) == ["It is over."]


@pytest.mark.parametrize(("language", "text", "spoken"), NUMBERS)
def test_numbers_are_spelled_from_python_and_the_command(bundle, tmp_path, language, text, spoken):
    with talkport.load(bundle) as tts:
        language = language if language in tts.languages else None
        speech = tts.speak(text, language=language, normalize=True, sampling=seeded(), max_frames=3)
        assert speech.text == spoken
        speech.save(tmp_path / "python.wav")
    options = "--seed=1", "--top-k=5", "--max-frames=3", *["--language", language] * bool(language)
    run("tts-run", text, "-m", bundle, "-o", tmp_path / "a.wav", "--normalize", *options)
    assert (tmp_path / "a.wav").read_bytes() == (tmp_path / "python.wav").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": True, "language": "nl"}, "nl"),
        ({"normalize": True, "raw": True}, "raw leaves the text as it is"),
        ({"pronounce": "words.txt"}, "must map words to what to say"),
        ({"pronounce": {"a": " "}}, "entry 'a' must be like"),
        ({"pronounce": {"a": 1}}, "must be a string"),
        ({"pronounce": dict.fromkeys(map(str, range(10_001)), "x")}, "at most 10,000"),
        ({"pauses": True}, r"\[pause 2 days\] must be like"),
    ],
)
def test_what_cannot_be_done_is_named(read, options, message):
    with pytest.raises(InputError, match=message):
        read("Wait [pause 2 days] now.", **options)


def test_marks_in_a_row_add_up_to_a_limit(read, demo):
    with demo.open(pauses=True) as stream:
        split = next(stream.split(["[pause 2s] One [pause 1s][pause 3s] two [pause]"]))
    assert split == [("", 2), ("One", 4), ("two", 1)]
    assert read("A [pause 60s] b [pause 60s]", pauses=True) == ["A", 60, "b", 60]
    with pytest.raises(InputError, match="in a row may add up to 60 s"):
        read("A [pause 60s] * [pause] b", pauses=True)


def gaps(audio, rate):
    """The seconds of each silence of over 0.12 s between two sounds."""
    silences = (np.diff(np.flatnonzero(np.abs(audio) > 0.003)) - 1) / rate
    return silences[silences > 0.12].tolist()


@pytest.mark.parametrize("speed", [1, 2])
def test_a_mark_sets_the_gap_whole_streamed_or_live(demo, speed):
    text = "Hello. [pause 1500ms] World.\n\n[pause 200ms] Test."
    options = {"pauses": True, "seed": 1, "speed": speed, "layout": "whole"}
    whole = demo.speak(text, **options).audio
    assert gaps(whole, demo.sample_rate) == [1.5, 0.2]
    for given_text in text, iter(text):
        streamed = np.concatenate([chunk.audio for chunk in demo.stream(given_text, **options)])
        np.testing.assert_array_equal(streamed, whole)


def test_the_command_takes_the_controls_where_it_makes_no_book(demo, tmp_path):
    (words := tmp_path / "words.txt").write_text("hi = hello\n")
    options = "-m", "demo", "-o", "-", "--seed", 1, "--pauses", "--pronounce", words
    result = run("tts-run", "Hi. [pause 2s] World.", *options)
    audio = np.frombuffer(result.stdout[44:], np.int16) / 32768
    assert gaps(audio, demo.sample_rate) == pytest.approx([2], abs=0.01)
    assert "takes no pronounce" in error_line(run("tts-run", "Hi.", *options, "--raw"))
