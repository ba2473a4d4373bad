"""What is spoken of a chatbot's reasoning, SSML, HTML and LaTeX, whole or in fragments."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talkport import FLUSH
from talkport.runtime.text.inbox import End, Inbox
from talkport.runtime.text.markup import MarkupStripper, without_markup
from talkport.runtime.text.segments import Segmenter
from talkport.runtime.text.splitter import Splitter
from talkport.runtime.text.tags import Tags
from tests.support.splitting import LiveText

SPOKEN = [
    ("<think>They want a time.</think>It is noon.", "It is noon."),
    ("<thinking>\nOne.\n\n# Two\n</thinking>\n\n# Noon\nGo.", "Noon|Go."),
    ("[THINK]Hm.[/THINK]Oui.◁think▷嗯。◁/think▷好。", "Oui. 好。"),
    ("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Yes.", "Yes."),
    ("<reasoning>Hm.</reasoning><answer>42</answer>", "42"),
    ("It writes `<think>` and `</think>`.", "It writes <think> and </think>."),
    ("It writes <thought> first.\n\nThen more.", "It writes <thought> first.|Then more."),
    ('<speak>Wait.<break time="1s"/> Now go.</speak>', "Wait. Now go."),
    ("<speak><p><s>One.</s><s>Two.</s></p><p>Three.</p></speak>", "One. Two.|Three."),
    (
        '<?xml version="1.0"?>\n<speak version="1.0"\n  xml:lang="de-DE"><!-- a - b -->'
        "<mstts:express-as style='sad'>Ach</mstts:express-as></speak>",
        "Ach",
    ),
    (
        '<sub alias="A T &amp; T">AT&T</sub> is <emphasis level="strong">big</emphasis>.',
        "A T & T is big.",
    ),
    ('Call <say-as interpret-as="digits">911</say-as><break time=1s />now', "Call 911 now"),
    ("| Ann<br>Lee | 7 |", "Ann Lee , 7 ,"),
    ('<ul><li>1</li><li><b>2</b></li></ul><img src="a.png" alt="A cat">', "1|2|A cat"),
    ("It&#39;s salt &amp; pepper.", "It's salt & pepper."),
    ("Caf&eacute;&nbsp;&#x4F60; &quot;it&apos;s&quot; &amp;lt;", 'Café 你 "it\'s" &lt;'),
    ("&gt; 5 &#42;a&#42; &lt;think&gt;so&lt;/think&gt;", "> 5 *a* <think>so</think>"),
    (r"Take $\frac{3}{4}$ of it.", "Take 3/4 of it."),
    (r"Add \(2\frac12\) cups at $180^\circ$.", "Add 2 1/2 cups at 180°."),
    ("$$\nx = \\frac{-b \\pm \\sqrt{b^2-4ac}}{2a}\n$$", "x = (-b ± √(b^2-4ac))/(2a)"),
    (r"\[ - 5 \times 10^{-3} \text{ miles per hour} \]", "- 5 × 10^-3 miles per hour"),
    (r"面积是$\pi r^2$，且$x_1 \leq 1{,}000$。", "面积是pi r^2，且x 1 ≤ 1,000。"),
    (r"$\boxed{\binom{5}{2}}$ is $50\%$ of $20$, or \$5", "binom 5 2 is 50% of 20, or $5"),
    (
        "10<sup>6</sup> on the 4<sup>th</sup>, 2<sup>n</sup>, 10<sub>2</sub>",
        "10^6 on the 4th, 2^n, 10 2",
    ),
    ('In 1999<sup><a href="#n">2</a></sup> it was', "In 1999 it was"),
    ("Take ~~20~~ 10 mg, <del>3</del>2 times. 原价~~20~~10元", "Take 10 mg, 2 times. 原价10元"),
    ("```html\n<b>$x$</b>\n```\n`<i>` is <i>so</i>", "<b>$x$</b>|<i> is so"),
    ("好的~~我们走吧~~", "好的我们走吧"),
    ("~~~ Part one ~~~\n\n```python\nx\n```", "~~~ Part one ~~~|x"),
]
AS_TYPED = [
    "It is $5, or $10 for two, $5-$10 in all, US$3, $4 (US$) or 4$.",
    "From $1.50 to 2.50$ is not $$ or $$$, says $HOME/$USER.",
    "If a<b and c>d, 1 < 2 > 0, x<y, <3 and List<String>.",
    "5*2 and 6*3, 20~~30 and 40~~50.",
    "AT&T, R&D; Q&A; &notit; this & that;",
    "<script> never closes, nor does <nav> or <!-- this",
    "[Anna]: Yes. [SPEAKER0]: Hello. [sighs](very tired)",
    "[think] <SE>[Laughter]</SE> <|speaker:1|> <|emotion:awe|> <laugh>",
    r"C:\times\frac and \( alone",
]


def spoken(*fragments, tags=(), markdown=True):
    """Its segments, between bars. One fragment is a whole text."""
    text = fragments[0]
    if len(fragments) > 1:
        text = Inbox(60)
        for item in *fragments, End.FINISHED:
            text.put(item)
    segmenter = Segmenter("auto", lambda text: len(text) / 400, streamed=False, by_sentence=False)
    splitter = Splitter(text, segmenter, Tags(dict.fromkeys(tags, (1,))), markdown=markdown)
    return "|".join(segment.text for segment in iter(splitter.next, None))


@pytest.mark.parametrize(("typed", "said"), [*SPOKEN, *zip(AS_TYPED, AS_TYPED, strict=True)])
def test_only_the_words_are_spoken(typed, said):
    assert spoken(typed) == spoken(*typed) == said


def test_plain_text_and_a_models_own_tags_are_no_markup():
    text = r"<think>Hm.</think> <b>It&#39;s</b> $\frac{3}{4}$ ~~so~~"
    assert spoken(text, markdown=False) == text
    text, tags = (
        "<thinking> <strong>So</strong> </thinking>",
        ["<thinking>", "<strong>", "</strong>"],
    )
    assert spoken(text, tags=tags) == spoken(*text, tags=tags) == text


def test_markdown_is_left_for_a_reader_of_documents():
    assert without_markup("<think>A.\n\nB.</think>\n# <b>It</b> *is*") == " \n# It *is*"


def test_no_depth_of_list_loses_a_word():
    text = "".join(f"{'  ' * n}- item{n}\n" for n in range(12)) + "- " * 10 + "x\n\nEnd."
    assert spoken(text).replace("- ", "").split("|") == [f"item{n}" for n in range(12)] + [
        "x",
        "End.",
    ]


def test_reasoning_that_was_cut_off_is_not_spoken():
    with pytest.warns(UserWarning, match="all reasoning, as its <think> is never closed"):
        assert spoken("\n<think>They want") == ""


def test_a_block_too_long_for_reasoning_is_text():
    assert spoken("<thought>One", " " * 500_000, "two</thought>") == "<thought>One two</thought>"


def test_reasoning_outlasts_a_pause_and_a_flush():
    live = LiveText("<thi", FLUSH, "nk>They want a time. ", markdown=True)
    assert live.at(0) == live.at(20) == []
    live.put(FLUSH, "So.")
    assert live.at(20) == live.at(40) == []
    live.put("</think>It is noon.")
    assert (live.at(40), live.at(41)) == ([], ["It is noon."])


@pytest.mark.parametrize("text", ["It is $5 a month", "If a < b", "If a<b and c", "$x$ is ~5"])
def test_a_price_or_a_comparison_holds_back_no_words(text):
    assert MarkupStripper(bool).feed(text) == text.replace("$x$", "x")


PIECES = [
    *'<>/$\\~`&;{}()[]^_|-* \n"=5x好',
    *("<think>", "</think>", "[THINK]", "[/THINK]", "<b>", "</p>", "<break", "<sup>", "</sup>"),
    *("<del>", "</del>", "<!--", "-->"),
    *[r"$$", r"\(", r"\)", r"\[", r"\]", r"\frac", r"~~", r"```", r"&amp;", r"&#39", r"word"],
    ' time="1s"',
]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(PIECES * 2 + AS_TYPED + [typed for typed, _ in SPOKEN]), max_size=16),
    st.lists(st.integers(0, 99)),
)
def test_any_fragments_give_the_segments_of_the_whole(pieces, cuts):
    text, cuts = "".join(pieces) + ".", sorted(cuts)
    fragments = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    with warnings.catch_warnings(action="ignore"):  # of reasoning that is cut off
        assert spoken(*fragments) == spoken(*text) == spoken(text)
