"""Where long text is cut."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from talkport.runtime.audio.pauses import Pauses
from talkport.runtime.text.boundaries import CLAUSE, PARAGRAPH, SENTENCE, WORD
from talkport.runtime.text.checks import ROOMY
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.inbox import End, Inbox
from talkport.runtime.text.segments import Segmenter, TextSegment
from talkport.runtime.text.splitter import Splitter
from talkport.runtime.text.tags import Tags
from talkport.runtime.text.tokenizer import Tokenizer

SENTENCES = {
    "english": ["Dr. Smith paid $3.50 at 5 p.m. on Friday.", "Was it much?", "Yes!"],
    "german": ["Am 3. Mai kam z. B. Dr. Weiß.", "Er wohnt im 2. Stock.", "Er blieb."],
    "french": ["M. Dupont est arrivé.", "Il pleut !", "« Il y en a 10 000. »", "Tant pis."],
    "spanish": ["¿Vino el Sr. Ruiz?", "¡Sí!"],
    "italian": ["Il dott. Rossi è qui.", "Bene."],
    "portuguese": ["O Sr. Silva chegou.", "Ótimo."],
    "russian": ["Он жил на ул. Ленина.", "Это правда."],
    "korean": ["안녕하세요.", "잘 지내세요?"],
    "chinese": ["今天天气很好。", "你去吗？", "去！"],
    "japanese": [
        "今日は晴れです。",
        "円周率は３．１４です。",
        "「行く。」と言った。",
        "行きますか？",
    ],
    "ar": ["هل أنت بخير؟", "نعم، أنا بخير.", "شكرا."],
    "hi": ["यह एक परीक्षण है।", "आप कैसे हैं?", "ठीक हूँ।"],
    "el": ["Καλημέρα σας.", "Όλα καλά!"],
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


def cut(fragments, language="auto", longest=40, streamed=False, by_sentence=False):
    """Each segment's text and the pause after it."""
    segmenter = Segmenter(
        language, lambda text: len(text) / longest, streamed=streamed, by_sentence=by_sentence
    )
    segments, text = [], ""
    for piece in pieces(fragments, segmenter):
        text += piece.text
        if piece.pause is not None:
            segments.append((text, piece.pause))
            text = ""
    return segments


def pieces(fragments, segmenter):
    live = len(fragments) != 1 or not clean(fragments[0])
    inbox = Inbox(60)
    for item in TextSegment("", ready=True), *fragments, End.FINISHED:  # so that it may be blank
        inbox.put(item)
    splitter = Splitter(inbox if live else fragments[0], segmenter, Tags({}))
    found = iter(lambda: splitter.next(eager=live and segmenter.streamed), None)
    yield from (segment for segment in found if not segment.ready)
    assert splitter.exhausted


@pytest.mark.parametrize(
    ("language", "named"),
    [*zip(SENTENCES, SENTENCES, strict=True), *((n, "auto") for n in SENTENCES if n != "italian")],
)
def test_every_language_is_cut_at_its_sentences(language, named):
    text = ("" if language in ("chinese", "japanese") else " ").join(SENTENCES[language])
    assert [said for said, _ in cut([text], named, 60, by_sentence=True)] == SENTENCES[language]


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
        ("z" * 39, WORD),  # which leaves the least tail, 15% of a segment
        ("z" * 6, PARAGRAPH),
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


# For each script: what joins two units, and units that no cut may enter.
SCRIPTS = {
    "latin": (
        " ",
        "far|Far|I|don't|well-known|3.50|1,000|10 000|12:30|example.com/a|Node.JS|cafe\u0301|now."
        '|Now!|so,|"No."|"Stop!"|(Yes.)|why?!|well...|Wait . . .|Dr.|U.S.|42.|The|fact.[1]|¿Sí?'
        "|« Oui ! »|fini. »|„Nein.“|— Да.|50 %|ok 👨\u200d👩\u200d👧|hi 🇩🇪"
        "|[in a low voice]|<SE>[Hum]</SE>",
    ),
    "hindi": (" ", "नमस्ते|परीक्षण|है।|हैं?|क्षत्रिय,|३.१४|“ठीक।”"),
    "arabic": (" ", "مَرْحَبًا|بخير،|أنت؟|شكرا.|٣٫١٤|می\u200cخواهم"),
    "korean": (" ", "안녕하세요.|잘|지내세요?|네,|3.5개"),
    "chinese": (
        "",
        "天气很好。|你去吗？”|他说，|没有说话……|约３．１４米。|“去！”|在3:30，|用a.b，",
    ),
    "japanese": (
        "",
        "晴れです。|「行く。」|それで、|１，０００円。|か\u3099んばる！？|（はい。）",
    ),
    "thai": (" ", "สวัสดีชาวโลก|วันนี้อากาศดี|น้ำ|๓.๑๔"),
}
MODES = st.sampled_from([{}, {"streamed": True}, {"by_sentence": True}])


@st.composite
def paragraphs(draw):
    """A text, and the places between its units."""
    joint, units = SCRIPTS[draw(st.sampled_from(list(SCRIPTS)))]
    chosen = draw(st.lists(st.sampled_from(units.split("|")), min_size=10, max_size=50))
    ends = itertools.accumulate(len(joint + unit) for unit in chosen)
    return joint.join(chosen), {end - len(joint) for end in ends}


def fragmented(text, size):
    return [text[i : i + size] for i in range(0, len(text), size)]


@settings(max_examples=300)
@given(paragraphs(), MODES, st.integers(80, 120))
def test_no_cut_enters_a_word_a_number_a_character_or_a_sentences_marks(paragraph, mode, longest):
    (text, places), place = paragraph, 0
    for said, _ in cut([text], longest=longest, **mode):
        place = text.index(said, place) + len(said)
        assert place in places
        assert len(said) <= longest
    assert place == len(text)


mixed = st.lists(
    st.sampled_from(
        [unit for _, units in SCRIPTS.values() for unit in units.split("|")]
        + [*" " * 60, *"\n" * 8, *'-.,\xad[<「"', "\r\n", "z" * 30, "好" * 25, "!" * 25]
    ),
    min_size=5,
    max_size=60,
).map("".join)


@settings(max_examples=400)
@given(mixed, MODES, st.integers(1, 9), st.sampled_from(["auto", "german"]))
@example("Hi \n\n<…>\n", {"streamed": True}, 1, "auto")
@example("Hi [안녕。Dr.\n]Dr.", {"by_sentence": True}, 1, "auto")
def test_live_text_gives_the_segments_of_the_whole(text, mode, size, language):
    assert cut(fragmented(text, size), language, **mode) == cut([text], language, **mode)


def test_a_forced_cut_waits_for_the_text_that_decides_it():
    text = "a公园3.14好・１，０００あ"
    assert cut(fragmented(text, 1), longest=9) == cut([text], longest=9)


@given(mixed, st.integers(1, 9))
def test_the_streamed_pieces_tokenise_as_their_segment_does(bundle, text, size):
    encode, parts = tokenizer_of(bundle).encode, []
    segmenter = Segmenter("auto", lambda text: len(text) / 80, streamed=True, by_sentence=False)
    for piece in pieces(fragmented(text, size), segmenter):
        parts.append(piece.text)
        if piece.pause is not None:
            assert [token for part in parts for token in encode(part)] == encode("".join(parts))
            parts = []


@functools.cache
def tokenizer_of(bundle):
    return Tokenizer((bundle / "tokenizer.json").read_text("utf-8"))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("text", "longest", "first"),
    [
        ("far " * 8 + "costs 3.50 now", 40, "far " * 8 + "costs"),
        ("他站在门口想了很久也没有说话……" * 6, 40, "他站在门口想了很久也没有说话……" * 2),
        ("مرحبا بكم جميعا، نحن هنا اليوم معكم", 20, "مرحبا بكم جميعا،"),
        ("我们今天一起去公园散步", 8, "我们今天一起去"),
        ("วันนี้อากาศดีมากเลย", 9, "วันนี้"),
        ("数字是一万二千三百四十五了", 9, "数字是"),
        ("あ" * 35 + "3.14" + "あ" * 9, 38, "あ" * 35),
        ("far " * 8 + "cost 1 000 now", 40, "far " * 8 + "cost"),
        ("see.example.com/some/page", 18, "see.example.com/"),
        ("e\u0301" * 20, 11, "e\u0301" * 5),
    ],
)
def test_where_a_sentence_that_is_too_long_is_cut(text, longest, first, streamed):
    assert cut([text], longest=longest, streamed=streamed)[0][0] == first


@pytest.mark.parametrize("size", [1, 99])
@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Colours\nRed\nBlue\nRoom 12\n34 guests", "Colours|Red|Blue|Room 12|34 guests"),
        ("Buy\r\n- eggs\r\n- milk", "Buy|- eggs|- milk"),
        ("红色\n蓝色", "红色|蓝色"),
        (
            "We all went to see dear\nAnna, who was\nin.",
            "We all went to see dear Anna, who was in.",
        ),
        ("inter\xad\nnational", "international"),
    ],
)
def test_short_lines_stay_apart_and_wrapped_ones_are_joined(text, meant, size):
    assert [said for said, _ in cut(fragmented(text, size), longest=99)] == meant.split("|")


@pytest.mark.parametrize(
    "sentences",
    [
        ['"I saw nothing. It was dark." ', '"Stop!" he said. ', "(It's late.) ", "So it was."],
        ["“今天天气很好。我们去吧。”", "他没有回答。"],
        ["“Is it late?” Nora asked. ", '"Go!" I cried. ', "‘Why?’ Dr. Lee said. ", "So it was."],
        ["“Is it late?” ", "The clock struck. ", "“Is it?” ", "“Yes!” ", "She left."],
        ["“很晚了吗？”诺拉问。", "「遅いの？」ノラが聞いた。", "“늦었니?” 노라가 물었다."],
        ["„Ist es spät?“, fragte Nora. ", "« Tard ? » demanda Nora. ", "— Поздно? — спросил он."],
        ["그는 “안녕.” 하고 말했다. ", "그리고 갔다."],
        ["他们走了。", '"再见了。明天见。"', '"好的呀。"', "她这样说。"],
        ["1. Open the box. ", "2. Take it out."],
    ],
)
def test_quotes_brackets_and_list_numbers_stay_with_their_sentences(sentences):
    found = cut(["".join(sentences)], longest=150, by_sentence=True)
    assert [said for said, _ in found] == [sentence.strip() for sentence in sentences]


@pytest.mark.parametrize("options", [{"as_first": True}, {"language": "german"}])
def test_a_name_begins_a_sentence_in_a_first_project_and_where_the_verb_would_come_first(options):
    options = {"language": "auto", "streamed": False, "by_sentence": True} | options
    segmenter = Segmenter(length=lambda text: len(text) / 400, **options)
    segmenter.feed("“Is it late?” Nora asked.", last=True)
    assert segmenter.next(eager=False) == TextSegment("“Is it late?”", SENTENCE)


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


def pieces_of(text, *, by_sentence=False, length=lambda text: ROOMY.seconds(text) / 50):
    segmenter = Segmenter("auto", length, streamed=False, by_sentence=by_sentence)
    segmenter.feed(text, last=True)
    return [segment.text.strip() for segment in iter(lambda: segmenter.next(eager=False), None)]


@pytest.mark.parametrize(
    "span",
    [
        '"Stop. Do not go there."',
        "“Stop. Do not go there.”",
        "„Halt. Geh nicht dorthin.“",
        "« Arrête. Ne pars pas. »",
        "「止まれ。行くな。」",
        "[Very slowly, as if waking from a long sleep. Then louder] Hello.",
        "[sing start] Hello. [sing end].",
    ],
)
def test_a_short_span_is_not_cut_at_its_full_stop(span):
    assert pieces_of(f"That was all. {span} Then we left.", by_sentence=True) == [
        "That was all.",
        span,
        "Then we left.",
    ]


def test_a_long_quotation_is_still_cut_into_sentences():
    sentences = [
        f"This is sentence {n} of a speech that goes on for quite a long while." for n in "ABC"
    ]
    sentences = [sentence.replace(" of ", "x of ") for sentence in sentences]
    assert len(pieces_of(f'"{" ".join(sentences)}"', by_sentence=True)) == 3


@pytest.mark.parametrize("before", range(60, 100, 7))
def test_a_span_of_phonemes_is_not_cut_at_a_space(before):
    span = "<|phoneme_start|>EH1 N JH AH0 N IH1 R<|phoneme_end|>"
    text = f"{'a' * 9} " * (before // 10) + f"{span} and then some more words to say"
    assert any(span in piece for piece in pieces_of(text, length=lambda text: len(text) / 110))


def test_a_segment_holds_as_many_seconds_of_chinese_as_of_english_and_leaves_no_tiny_tail():
    """At the pace of real samples: 0.2 s a character, and 0.07 s a letter."""
    assert pieces_of("字" * 79) == ["字" * 79]
    chinese, english = len(pieces_of("字" * 999)[0]), len(pieces_of("word " * 999)[0])
    assert 0.2 * chinese == pytest.approx(0.07 * english, rel=0.1)
    for count in range(140, 180, 3):
        assert min(map(len, pieces_of("字" * count))) >= 0.14 * chinese
