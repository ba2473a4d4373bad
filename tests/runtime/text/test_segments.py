"""Where long text is cut, and the silence at the cuts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talkport.runtime.audio.pauses import Pauses
from talkport.runtime.text.cleaning import Cleaner, clean
from talkport.runtime.text.segments import CLAUSE, PARAGRAPH, SENTENCE, WORD, Segmenter

SENTENCES = {
    "english": ["Dr. Smith paid $3.50 at 5 p.m. on Friday.", "Was it much?", "Yes!"],
    "german": ["Am 3. Mai kam z. B. Dr. Weiß.", "Er blieb."],
    "french": ["M. Dupont est arrivé.", "Il pleut !", "Tant pis."],
    "spanish": ["¿Vino el Sr. Ruiz?", "¡Sí!"],
    "italian": ["Il dott. Rossi è qui.", "Bene."],
    "portuguese": ["O Sr. Silva chegou.", "Ótimo."],
    "russian": ["Он жил на ул. Ленина.", "Это правда."],
    "korean": ["안녕하세요.", "잘 지내세요?"],
    "chinese": ["今天天气很好。", "你去吗？", "去！"],
    "japanese": ["今日は晴れです。", "行きますか？"],
}
PIECES = [
    "Cats",
    " sleep",
    " all",
    " day",
    ",",
    ". It",
    "! So",
    "\n\n",
    "好",
    "。",
    ' "No."',
    " He",
]
prose = st.lists(st.sampled_from([*PIECES, "z" * 30]), max_size=60).map("".join)


def cut(fragments, language="auto", longest=40, streamed=False, hasty=False):
    """Each segment's text and the pause after it."""
    segmenter = Segmenter(
        language, lambda text: len(text) / longest, streamed=streamed, hasty=hasty
    )
    cleaner, segments, text = Cleaner(raw=False, hasty=hasty), [], ""
    for fragment in [*fragments, None]:
        segmenter.feed(
            cleaner.finish() if fragment is None else cleaner.feed(fragment), last=fragment is None
        )
        while piece := segmenter.next(eager=streamed and len(fragments) > 1):
            text += piece.text
            if piece.pause is not None:
                segments.append((text, piece.pause))
                text = ""
    assert segmenter.exhausted
    return segments


@pytest.mark.parametrize("language", SENTENCES)
def test_every_language_is_cut_at_its_sentences(language):
    text = ("" if language in ("chinese", "japanese") else " ").join(SENTENCES[language])
    assert [said for said, _ in cut([text], language, 60, hasty=True)] == SENTENCES[language]


def test_short_sentences_go_together_and_a_long_one_is_cut_where_it_hurts_least():
    text = (
        "Hi. No. It is a fine day. So.\n\nOne and two and three, four and five and six and "
        + "z" * 45
    )
    assert cut([text]) == [
        ("Hi. No. It is a fine day.", SENTENCE),
        ("So.", PARAGRAPH),
        ("One and two and three,", CLAUSE),
        ("four and five and six and", WORD),
        ("z" * 40, WORD),
        ("z" * 5, PARAGRAPH),
    ]


@given(prose, st.booleans(), st.integers(1, 50))
def test_nothing_is_lost_or_too_long_however_it_arrives(text, streamed, size):
    segments = [
        said
        for said, _ in cut(
            [text[i : i + size] for i in range(0, len(text), size)], streamed=streamed
        )
    ]
    assert "".join("".join(segments).split()) == "".join(clean(text).split())
    assert all(0 < len(said) <= 40 for said in segments)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([piece for piece in PIECES if piece != "好"]), max_size=60).map(
        "".join
    )
)
def test_the_streamed_layout_cuts_alike_letter_by_letter(text):
    letters, whole = ([said for said, _ in cut(form, streamed=True)] for form in ([*text], [text]))
    assert letters == whole


@pytest.mark.parametrize(
    "sentences",
    [
        ['"I saw nothing. ', 'It was dark." ', '"Stop!" he said. ', "(It's late.) ", "So it was."],
        ["“今天天气很好。", "你去吗？”", "他没有回答。"],
        ["1. Open the box. ", "2. Take it out."],
    ],
)
def test_quotes_brackets_and_list_numbers_stay_with_their_sentences(sentences):
    found = cut(["".join(sentences)], longest=150, hasty=True)
    assert [said for said, _ in found] == [sentence.strip() for sentence in sentences]


def heard(pauses, audio, pause, chunk=80):
    pauses.open_segment(pause)
    pieces = np.split(np.asarray(audio, np.float32), range(chunk, len(audio), chunk))
    return np.concatenate([pauses.take(piece, last=piece is pieces[-1]) for piece in pieces])


def test_leading_silence_is_trimmed_but_a_soft_onset_stays():
    onset = np.geomspace(1e-4, 0.3, 100)  # over 100 ms, of which the first 42 cannot be heard
    audio = heard(Pauses(1000), [*np.zeros(400), *onset], pause=0)
    np.testing.assert_allclose(audio[-100:], onset, rtol=1e-6)
    assert len(audio) < 100 + 80


@pytest.mark.parametrize(
    ("trailing", "leading", "gap"), [(0, 0, 350), (100, 500, 350), (600, 0, 600)]
)
def test_the_gap_between_segments_is_made_up_to_the_pause(trailing, leading, gap):
    pauses = Pauses(1000)
    both = heard(pauses, [1, *np.zeros(trailing)], 0), heard(pauses, [*np.zeros(leading), 1], 0.35)
    assert len(np.concatenate(both)) == gap + 2


@pytest.mark.parametrize("samples", [200, 4000])
def test_a_very_quiet_voice_is_not_taken_for_silence(samples):
    assert len(heard(Pauses(1000), np.full(samples, 1e-3), 0)) == samples


@pytest.mark.parametrize("silence", [1499, 1501, 2500])
def test_the_trimming_does_not_depend_on_the_chunks(silence):
    audio = [*np.zeros(silence), 1, 1]
    assert len(heard(Pauses(1000), audio, 0)) == len(heard(Pauses(1000), audio, 0, chunk=9999))
