"""From documents to blocks of text, with no model."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport import InputError
from talkport.cli.books import documents
from talkport.cli.books.book import Omissions
from talkport.cli.books.documents import read_plain
from talkport.cli.books.sentences import Sentence, find_sentence, list_sentences
from talkport.cli.books.wrapping import unwrap
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.marks import mark_seconds
from talkport.runtime.text.pronunciations import Pronunciations, read_pronunciations
from tests.support.books import outline


def read_html(text, *keep):
    return documents.read_html(text, Omissions(keep))


def read_markdown(text, *keep):
    return documents.read_markdown(text, Omissions(keep))


def test_markdown_loses_its_markup_and_keeps_its_structure():
    book = read_markdown(
        "---\r\ntitle: 'Roads'\r\nauthor: Anonymous\r\ntags:\r\n  - a\r\n---\r\n# Big\n\n"
        "One\n===\n\n## Inner\n\nA **bold** [link][x] and![art](a.png)\nan exam-\nple.[^1]\n\n"
        "<!-- note -->\n\n[x]: other.md\n\n# Two\n\n- eggs\0\n- milk\n\n"
        "    Indented &amp; *so*.\n\n| a | b |\n|---|---|\n| 1 | 2 * 3 |\n"
    )
    assert (book.title, book.author) == ("Roads", "Anonymous")
    assert outline(book) == {
        "One": ["Big", "One", "Inner", "A bold link and an example."],
        "Two": ["Two", "eggs", "milk", "Indented & so.", "a, b", "1, 2 * 3"],
    }


def test_html_is_read_as_a_browser_lays_it_out():
    book = read_html(
        "<!DOCTYPE html><title>T</title><meta name=author content=A><style>p{}</style>"
        "<nav>Home</nav><h1>Book</h1><h2>I<br>Start</h2><p>a\n\nb<p>c<br>d</p>e<div hidden>x</div>"
        "<h2><span>II</span></h2>un<b>believ</b>able <ruby>漢<rt>kan</rt></ruby> &lt;p&gt;"
    )
    assert (book.title, book.author) == ("T", "A")
    assert outline(book) == {
        "I Start": ["Book", "I Start", "a b", "c d", "e"],
        "II": ["II", "unbelievable 漢 <p>"],
    }


@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [
        (
            read_markdown,
            "A <script> <b>x</b>.\n\n<call me>\n\nEnd.",
            "A <script> x. <call me> End.",
        ),
        (read_markdown, "1984. A year.\n\nB\n\n1. `[^0-9]`", "1984. A year. B 1. [^0-9]"),
        (read_markdown, "+++\n# c\nmy key = 1\n+++\n# A {#a}\n\n- [x] B", "A B"),
        (read_html, "<p>A<p hidden>x<p>B<ul><li hidden>x<li>C</ul>", "A B C"),
        (read_html, "<center>A</center><center>B</center><i style='display:none'>x</i>", "A B"),
    ],
)
def test_no_text_is_lost_beside_markup(read, text, expected):
    assert read(text).text.split() == expected.split()


NUMBERS = {
    "10<sup>6</sup> cells": "10^6 cells",
    "1.5×10<sup>−3</sup> or 2<sup>n</sup> or e<sup>x+1</sup>": "1.5×10^−3 or 2^n or e^(x+1)",
    "4<sup>th</sup>, 1<sup>er</sup>, M<sup>lle</sup>, 2.<sup>º</sup>": "4th, 1er, Mlle, 2.º",
    "9 m<sup>2</sup> of H<sub>2</sub>O, 101<sub>2</sub>": "9 m² of H2O, 101₂",
    "2<sup>1</sup>/<sub>2</sub> cups at $9<sup>99</sup>": "2 1/2 cups at $9.99",
    "<sup>1</sup>In 2<sup>3</sup>5": "1 In 2^3 5",
    "2<sup>2<sup>3</sup></sup>": "2^2^3",
    "10<span style='vertical-align: super'>6</span>": "10^6",
    "<style>.c5, p.x { vertical-align: super }</style>10<span class='c5'>6</span>": "10^6",
    "The fee was 20<sup><a href='#n1'>1</a></sup> pounds.": "The fee was 20 pounds.",
    "In 1999<a href='n.html#a'><sup>2</sup></a> and 2000<a href='#b'>3</a>": "In 1999 and 2000",
    "In 1999.<sup>2,3</sup> Then 7<sup>[4]</sup> or 8<a href='#c'>[5]</a>": "In 1999. Then 7 or 8",
    "<a href='#p'>10<sup>6</sup></a>, <a href='#p'>12</a>, <a href='#p'>[HTML5]</a>": (
        "10^6, 12, [HTML5]"
    ),
    "<b>1</b>984": "1984",
    "<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> cup": "1/2 cup",
    "3<math> <mfrac> <mn>1</mn> <mn>2</mn> </mfrac> </math> cups": "3 1/2 cups",
    "<math><msup><mn>10</mn><mn>6</mn></msup><mo>=</mo><msqrt><mi>x</mi></msqrt></math>": (
        "10^6 = √x"
    ),
    "<math><mfrac><mrow><mn>1</mn><mo>+</mo><mn>2</mn></mrow><mn>3</mn></mfrac></math>": (
        "(1 + 2)/3"
    ),
}


@pytest.mark.parametrize("read", [read_html, read_markdown])
@pytest.mark.parametrize(("text", "expected"), NUMBERS.items())
def test_markup_changes_no_number(read, text, expected):
    assert read(text).text == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('the <span class="pagenum">[Pg 12]</span>long road', "the long road"),
        ("the<span class='page-number'> S. 12 </span>long road", "the long road"),
        ("the lo<a class='x-ebookmaker-pageno'>{xiv}</a>ng [Pg 3]road", "the long road"),
        ("<h2 class=pagebreak>3</h2><p class=page>Room 12", "3 Room 12"),
        ("<span epub:type='pagebreak' id='p9' title='9'>Never</span> open it.", "Never open it."),
        ("<span role='doc-pagebreak' aria-label='Page 9'>1984</span> ended.", "1984 ended."),
        ("<span epub:type='pagebreak'>I</span> went <i epub:type='pagebreak'>iv</i>", "I went"),
        ("<p class=line>12<p class=title-page>1984<p><i class=pagenum>six</i>", "12 1984 six"),
        ("By <a href='#e'>(2)</a>, it is<a href='#n'>(3)</a> so.", "By (2), it is so."),
        ("See <a epub:type='noteref' href='#n'>the treaty</a>.", "See the treaty."),
        ("<p>A<aside epub:type='footnote'><p>x</aside><p>B", "A B"),
        ("A<section role='doc-endnotes'>x</section><div class='footnote'>y</div>B", "A B"),
        ("<div class='has-footnotes'>A</div><div epub:type='note'>B</div>", "A B"),
        ("<section epub:type='copyright-page'>x</section>A", "A"),
        (
            '<img class="dropcap" src="o.png" alt="O"/>nce there was a mill.',
            "Once there was a mill.",
        ),
        ("<div><img alt='“T'></div><p>WAS <img alt='a mill'>so", "“TWAS so"),
        ("<img class='drop-cap' alt='Letter O'><p>Once <img alt='I'> went", "Once I went"),
        ("山<img class='gaiji' alt='﨑'/>さん", "山﨑さん"),
        ("Hello <![CDATA[good <morning>]]> world.", "Hello good <morning> world."),
        ("A <![foo]> B <![if x]>C<![endif]>", "A B C"),
        ("<!DOCTYPE html [<!ENTITY who 'Anna'>]><title/><script/>Hi &who;.", "Hi Anna."),
        ("A</body></html><p>B", "A B"),
        ("Take <del>20</del> 10 mg", "Take 10 mg"),
        ("<ol start=12><li>Mai<li><p>A<p>B<li></li><li value=3>C</ol>", "12. Mai 13. A B 3. C"),
        ("<ol><li>A<ol type=a><li>x<li hidden>h<li>y</ol><li>B<li></ol>C", "1. A a. x b. y 2. B C"),
        ("<ol reversed start=2><li>A<li>B</ol><ul><li>C</ul><li>D", "2. A 1. B C D"),
        ("<ol><li>(a) A<li style='list-style: none'>B</ol>", "(a) A B"),
        ("<style>ol.toc { list-style-type: none }</style><ol class=toc><li>A</ol>", "A"),
        ("<style>.n { display: block }</style><h1><b class=n>1</b>2 Roads</h1>", "1 2 Roads"),
        ("<i style='display:block; float:left'>O</i>n<i style='display:block'>it</i>", "On it"),
    ],
)
def test_a_page_is_read_without_its_numbers_and_notes_and_with_all_its_words(text, expected):
    assert read_html(text).text.split() == expected.split()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("".join(f"{'  ' * i}- x\n" for i in range(12)) + "\nEnd.", "x " * 12 + "End."),
        ("- " * 10 + "x\n\n" + "> " * 30 + "y\n\nEnd.", "x y End."),
        ("<script>\nA\n\n<nav>\n\nB\n\n<!-- C", "<script> A <nav> B <!-- C"),
        ("<style>\n\nA\n\n<style>\np {}\n</style>\n\nB <textarea> C", "<style> A B <textarea> C"),
        ("<svg width='1'>\n\nA <del> B\n\n<?php C", "<svg width='1'> A <del> B <?php C"),
        ("[Anna]: Yes.\n\n[SPEAKER0]: Hello.", "[Anna]: Yes. [SPEAKER0]: Hello."),
        ('- [安娜]: 好。\n\n> [Bob]:\n> No "never"', '[安娜]: 好。 [Bob]: No "never"'),
        ("[A][b]: c\n\n[b]: https://example.org\n[d]: <e f>", "A: c"),
        ("[Anna]: 24/7\n\n[Bob]: #1", "[Anna]: 24/7 [Bob]: #1"),
        ("5*2 and 6*3", "5*2 and 6*3"),
        ("x**2 + y**2, (a+b)*c*d, *so* un*believ*able", "x**2 + y**2, (a+b)*c*d, so unbelievable"),
        ("If a<b and c>d, <b>go</b>", "If a<b and c>d, go"),
        ("If i<n and s>0, or a<i>b, <SE>hum</SE>", "If i<n and s>0, or a<i>b, <SE>hum</SE>"),
        ("Take ~~20~~ 10 mg", "Take 10 mg"),
        ("3~~5 or 7~~9 days at ~~20~~10", "3~~5 or 7~~9 days at 10"),
        ("**注意：**不要。**Step 1:**go", "注意：不要。Step 1:go"),
        ("<think>\nA\n\n# B\n</think>\n\nC", "C"),
        (r"Take $\frac{3}{4}$ of \(x_1 < 2\), for $5 or $6", "Take 3/4 of x 1 < 2, for $5 or $6"),
        ("`$x$`\n\n$$\n10^{6}\n$$", "$x$ 10^6"),
        ('<speak>A<break time="1s"/>B<break/><sub alias="C">D</sub></speak>', "A B C"),
        ("12. Januar war kalt.", "12. Januar war kalt."),
        ("1. Mai\n\n1. Juni\n\n24) Juli", "1. Mai 1. Juni 24) Juli"),
        ("1. a\n1. b\n1. c", "1. a 2. b 3. c"),
        ("A[^1] B\n\n[^1]: x\ny\n\n    z\n\nC", "A B C"),
        ("| a | b |\n|---|---|\n| 1 | 2 | *3* |", "a, b 1, 2, 3"),
    ],
)
def test_markdown_takes_as_markup_only_what_was_meant_as_such(text, expected):
    assert read_markdown(text).text.split() == expected.split()


def test_what_is_left_out_can_be_kept():
    page = "A<aside role='doc-footnote'>B</aside><del>C</del><img alt='a D'><nav>E</nav>"
    assert read_html(page, "notes", "pictures").text.split() == ["A", "B", "a", "D"]
    assert read_html(page, "deleted", "contents").text.split() == ["A", "C", "E"]
    assert read_markdown("A[^1]\n\n[^1]: B", "notes").text.split() == ["A", "B"]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_markdown, "- " * 60 + "x", "nested 50 deep"),
        (read_markdown, "a\n" * 500_000, "over 400,000 lines and marks"),
        (read_html, "<p>a</p>" * 1_100_000, "over 2,000,000 tags"),
        (read_html, "<div>" * 30_000, "nested over 20,000 deep"),
    ],
    ids=["lists", "lines", "tags", "depth"],
)
def test_markup_past_a_limit_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_elements_that_are_never_closed_lose_no_text():
    assert (
        read_html("<div>a" * 5000 + "<p><font>b" * 5000).text.split() == ["a"] * 5000 + ["b"] * 5000
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "She walked down to the<br/>harbour at dawn.",
            ["She walked down to the harbour at dawn."],
        ),
        ("Sie ging früh hinunter zum<br>\nHafen.", ["Sie ging früh hinunter zum Hafen."]),
        ("她一大早就沿着小路走到了<br>港口。", ["她一大早就沿着小路走到了港口。"]),
        (
            "It was late, and they all went home.<br>“Why?”",
            ["It was late, and they all went home.", "“Why?”"],
        ),
        ("Anna Smith<br>High Street<br><br>and so on", ["Anna Smith", "High Street", "and so on"]),
    ],
)
def test_a_line_break_cuts_no_sentence(text, expected):
    assert read_html(text).text.split("\n\n") == expected


def test_a_project_of_version_1_keeps_its_cut_at_a_line_break():
    def texts(as_first):
        def split(texts):
            return ([(text, 0)] for text in texts)

        book = read_html("Down to the<br>harbour.")
        return [s.text for s in list_sentences(book, split, SpeechOptions(), as_first)[0]]

    assert (texts(True), texts(False)) == (["Down to the", "harbour."], ["Down to the harbour."])


HEADINGS = [
    *("CHAPTER I.", "Chapter 1 - The Road", "Chapter 1 The Road", "Prologue"),
    *("第一章 出门", "第12章出门", "第三回　大闹天宫", "第１話 はじまり"),
    *("제1장 출발", "제 3 화", "Глава 1", "Первая глава", "Эпилог"),
    *("Kapitel 1", "Erstes Kapitel", "2. Kapitel: Der Weg", "Chapitre premier"),
    *("CHAPITRE II : Le départ", "Capítulo 1", "Primeiro capítulo", "CAPITULO PRIMERO"),
    *("Capitolo I. Il viaggio", "Capi\u0301tulo 2"),
]
LONG = "It was a long road, and they walked along it for all of that day and the next."


@pytest.mark.parametrize("gap", ["\n\n", "\n"])
@pytest.mark.parametrize("line", HEADINGS)
def test_usual_chapter_lines_are_headings(line, gap):
    book = read_plain(gap.join(["Chapter 0", LONG, line, LONG]), markdown=True)
    assert outline(book) == {"Chapter 0": ["Chapter 0", LONG], clean(line): [clean(line), LONG]}
    assert list(outline(read_html(f"<p>Chapter 0<p>A.<p>{line}<p>B."))) == list(outline(book))


@pytest.mark.parametrize(
    "line",
    [
        "第一回合他输了",
        "第三章写得很好。",
        "제1장을 읽었다.",
        "Das Kapitel endet.",
        "Глава семьи ушёл.",
    ],
)
def test_a_sentence_about_a_chapter_is_no_heading(line):
    assert len(read_plain(f"Chapter 1\n\nA.\n\n{line}\n\nB.", markdown=True).chapters) == 1


def test_plain_text_has_chapters_too():
    book = read_plain(
        "CHAPTER I\nIt was *late*.\n\nChapter 2: Dawn\n\nChapter two ended.", markdown=True
    )
    assert outline(book) == {
        "CHAPTER I": ["CHAPTER I", "It was late."],
        "Chapter 2: Dawn": ["Chapter 2: Dawn", "Chapter two ended."],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Chapter 1\r\nThe Road\r\nIt was late.", "Chapter 1\nThe Road\nIt was late."),
        ("Red\nRoom 12\n34 guests", "Red\nRoom 12\n34 guests"),
        ("an exam-\nple, inter\xad\nnational", "an example, international"),
        ("mother-in-\nlaw", "mother-in-law"),
        ("well-known, well-\nknown Anglo-\nSaxon", "well-known, well-known Anglo-Saxon"),
        ("twenty-\nfive self-\nmade vingt-\ndeux", "twenty-five self-made vingt-deux"),
        ("a blue-\ngreen sea, blue and green", "a blue-green sea, blue and green"),
        ("some-\nthing, some thing, something", "something, some thing, something"),
        ("Ein-\nund Ausgang, segunda-\nfeira", "Ein- und Ausgang, segunda-feira"),
    ],
)
def test_short_lines_stay_apart_and_broken_words_are_joined(text, expected):
    assert clean(unwrap(text)) == expected


@given(
    st.lists(st.sampled_from(["I", "Anna", "walked", "Extraordinary.", "42"])), st.integers(24, 99)
)
def test_wrapping_at_any_width_changes_nothing(words, width):
    assert clean(unwrap(textwrap.fill(" ".join(words), width))) == " ".join(words)


def test_pronunciations_replace_whole_words_once():
    listed = "# names\nsql = sequel\nUS\tyou ess\nnew york => NY\nNY = no\nC++ = see\n"
    listed += "o'neil = x\n東京=とう"
    said = Pronunciations(read_pronunciations(listed, "list")).spell(
        "SQL's MySQL us US New York C++ O’Neil は東京へ"
    )
    assert said == "sequel's MySQL us you ess NY see x はとうへ"


@pytest.mark.parametrize("line", ["sql sequel", "sql =", "a = c"])
def test_a_bad_pronunciation_is_named_by_its_line(line):
    with pytest.raises(InputError, match="list, line 2"):
        read_pronunciations(f"a = b\n{line}", "list")


@pytest.mark.parametrize(
    "line",
    [
        "Café = win # surname",
        "Café\twin\tsurname",
        "Café=win\t// a = b",
        '"Café" = "win"',
        "“Café” => ‘win’,",
        "Cafe\u0301\t= win",
    ],
)
def test_a_pronunciation_may_have_quotes_and_a_remark(line):
    assert read_pronunciations(line, "list") == {"Café": "win"}


def test_a_pronunciation_may_have_signs_of_its_own():
    sayings = read_pronunciations("C# = C sharp\nE=mc2 = energy\ntop = hit #1\n'tis = it's", "list")
    assert sayings == {"C#": "C sharp", "E=mc2": "energy", "top": "hit #1", "'tis": "it's"}


def test_a_retake_is_named_by_whole_words():
    texts = "Good morning.", "Tea or coffee?", "Le café.", "她走到了港口。"
    sentences = [Sentence(text, (text,), (0,), 0) for text in texts]
    names = "or", "cafe\u0301", "港口"
    assert [find_sentence(sentences, name).text for name in names] == list(texts[1:])
    with pytest.raises(InputError, match="No sentence has"):
        find_sentence(sentences, "morn")


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("1,000ms", 1), ("2.500 ms", 2.5), ("1,5s", 1.5), ("1,500s", 1.5), ("0.500ms", 0.0005)],
)
def test_a_pause_in_milliseconds_may_have_a_thousands_mark(duration, seconds):
    assert mark_seconds(duration) == seconds
