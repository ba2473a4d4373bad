"""From EPUBs and other files to a book, with no model."""

import collections
import random
import re
import zipfile

import pytest

from talkport import InputError, TalkportWarning
from talkport.cli.books import archive
from talkport.cli.books.book import Omissions
from talkport.cli.books.preview import preview
from talkport.cli.source import chapter_ranges, read_source
from talkport.cli.text_input import read_beside
from talkport.runtime.options import SpeechOptions
from tests.support.books import COVER, PAGES, SENTENCES, outline, write_epub

OPF, TOC, PAGE = "in/book.opf", "in/toc", "in/text/p 1.xhtml"
XHTML = b"media-type='application/xhtml+xml'"


def read(path, omissions=None, encoding=None, **options):
    options = SpeechOptions(**options)
    return read_source(None, [path], encoding, options, omissions or Omissions()).book(options)


@pytest.fixture
def edited(tmp_path):
    """The test book, with each change made: a file, what it has, and what it is to have."""

    def call(*changes, version=2):
        with zipfile.ZipFile(write_epub(tmp_path / "a.epub", version=version)) as zipped:
            files = {name: zipped.read(name) for name in zipped.namelist()}
        for name, old, new in changes:
            assert old is None or old in files[name]
            files[name] = new if old is None else files[name].replace(old, new)
        with zipfile.ZipFile(tmp_path / "b.epub", "w") as zipped:
            for name, data in files.items():
                if data is not None:
                    zipped.writestr(name, data)
        return tmp_path / "b.epub"

    return call


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("one_file", [False, True])
def test_an_epub_gives_its_listed_chapters(tmp_path, version, one_file):
    book = read(write_epub(tmp_path / "a.epub", version=version, one_file=one_file))
    assert (book.title, book.author, book.cover) == ("A Tést", "Anonymous", COVER)
    assert list(outline(book)) == list(PAGES)
    assert book.text.split() == " ".join(SENTENCES).split()


def test_a_locked_huge_or_damaged_epub_is_refused(tmp_path, monkeypatch):
    def locking(name):
        cipher = f"<encryption><CipherReference URI='{name}'/></encryption>"
        return write_epub(tmp_path / "a.epub", extra=[("META-INF/encryption.xml", cipher)])

    with pytest.raises(InputError, match="DRM"):
        read(locking("in/text/p%201.xhtml"))
    path = locking("in/font.otf")
    assert read(path).chapters
    (cut := tmp_path / "cut.epub").write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="damaged"):
        read(cut)
    monkeypatch.setattr(archive, "_MOST_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        read(path)


def test_a_chapter_may_open_with_a_page_that_is_only_a_picture(edited):
    path = edited((PAGE, None, b"<img id='c1'/>"), (TOC, b"text/p%202.xhtml#c2", b"gone"))
    assert list(outline(read(path))) == ["Test one", "Test two"]


def falling_back(kind):
    """Changes that put an item of this type in the spine, in front of the second page."""
    item = b"<item id='x' href='art.jpg' media-type='%s' fallback='p1'/></manifest>" % kind
    return [(OPF, b"</manifest>", item), (OPF, b"idref='p1'", b"idref='x'")]


FLAWS = {
    "a bare ampersand": [
        (TOC, b"<navMap>", b"<docTitle><text>Salt & Pepper</text></docTitle><navMap>")
    ],
    "HTML's entities": [(TOC, b"Test two", b"Test&nbsp;two"), (OPF, b"<spine>", b"&copy;<spine>")],
    "contents that are cut off": [(TOC, None, b"<ncx><navMap><navPo")],
    "no contents": [(TOC, None, None)],
    "no container": [("META-INF/container.xml", None, None)],
    "Shift_JIS": [(OPF, b"<package", b"<?xml version='1.0' encoding='Shift_JIS'?><package")],
    "an unknown encoding": [(OPF, b"<package", b"<?xml encoding='hex'?><!-- \xff --><package")],
    "XML pages": [(OPF, XHTML, b"media-type='application/xml'")],
    "OEB pages": [(OPF, XHTML, b"media-type='text/x-oeb1-document'")],
    "a wrong media type": [(OPF, XHTML, b"media-type='application/octet-stream'")],
    "another case": [(OPF, b"text/p%201.xhtml", b"Text\\P 1.XHTML")],
    "CDATA": [(PAGE, b"Good morning", b"<![CDATA[Good morning]]>")],
    "a picture with a fallback": falling_back(b"image/jpeg"),
    "data with a fallback": falling_back(b"application/xml"),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_book_whose_pages_are_sound_is_read_whole(edited, flaw):
    book = read(edited(*FLAWS[flaw]))
    assert (list(outline(book)), book.text.split()) == (list(PAGES), " ".join(SENTENCES).split())


@pytest.mark.parametrize(
    ("declared", "codec", "words"),
    [
        ("GBK", "gbk", "出门"),
        ("gb2312", "gbk", "朱镕基"),
        ("Shift_JIS", "cp932", "①はじまり"),
        ("ISO-8859-1", "cp1252", "“café”"),
        ("ISO-8859-1", "utf-8", "café"),
        ("UTF-16", "utf-16", "출발"),
    ],
)
def test_a_file_is_read_in_the_encoding_that_it_declares(edited, tmp_path, declared, codec, words):
    def file(text):
        return f"<?xml version='1.0' encoding='{declared}'?>{text}".encode(codec)

    point = f"<navPoint><text>{words}</text><content src='text/p%201.xhtml'/></navPoint>"
    book = read(edited((PAGE, None, file(f"<p>{words}")), (TOC, None, file(point))))
    assert outline(book)[words][0] == words
    (tmp_path / "a.html").write_bytes(f"<meta charset={declared}><p>{words}".encode(codec))
    assert read(tmp_path / "a.html").text == words


def test_stray_bytes_garble_nothing_else_and_many_ask_for_an_encoding(edited):
    with pytest.warns(TalkportWarning, match=r"p 1\.xhtml has bytes that are not UTF-8"):
        assert "Un café noir" in read(edited((PAGE, b"Good", b"Un caf\xc3\xa9\xa0noir"))).text
    path = edited((PAGE, b"Good", "Доброе утро".encode("cp1251")))
    with pytest.raises(InputError, match=r"p 1\.xhtml is not UTF-8. Name its encoding"):
        read(path)
    book = read(path, encoding="cp1251")
    assert (book.title, "Доброе утро" in book.text) == ("A Tést", True)


def test_a_missing_page_is_named(edited):
    with pytest.warns(TalkportWarning, match=r"p%201\.xhtml' is missing"):
        assert list(outline(read(edited((PAGE, None, None))))) == ["Test one", "Test three"]


def test_a_listed_section_that_is_left_out_names_no_chapter(edited):
    notes = (PAGE, None, b"<p>More.</p><aside epub:type='endnotes' id='c1'>Note.</aside>")
    assert list(outline(read(edited(notes)))) == ["Test one", "Test three"]
    assert outline(read(edited(notes), Omissions(["notes"])))["Test two"] == ["Note."]


def test_a_non_linear_page_is_reported_and_can_be_kept(edited):
    path, omissions = edited((OPF, b"idref='p1'", b"idref='p1' linear='no'")), Omissions()
    assert list(outline(read(path, omissions))) == ["Test one", "Test three"]
    assert ("non-linear", "Test two Good morning. Thank you very much.") in omissions.taken
    assert list(outline(read(path, Omissions(["non-linear"])))) == list(PAGES)


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "epub"])
@pytest.mark.parametrize(
    "mark",
    [
        "*** {} OF THE PROJECT GUTENBERG EBOOK TALES ***",
        "***{} OF THIS PROJECT GUTENBERG ETEXT A\nB***",
    ],
)
def test_only_what_is_between_project_gutenbergs_lines_is_read(tmp_path, suffix, mark):
    parts = ["Header.", mark.format("START"), "Once.", "Twice."]
    parts += ["End of Project Gutenberg's Tales", mark.format("END"), "Terms."]
    path, omissions = tmp_path / f"a.{suffix}", Omissions()
    path.write_text(("<p>" if suffix == "html" else "\n\n").join(parts))
    if suffix == "epub":
        write_epub(path, {"Front": "<p>".join(parts[:3]), "": "<p>".join(parts[3:])})
    assert read(path, omissions).text.split() == ["Once.", "Twice."]
    assert re.search("(?s)Header.*Terms", "".join(t for k, t in omissions.taken if k == "licence"))
    assert "Terms." in read(path, Omissions(["licence"])).text


@pytest.mark.parametrize(
    ("name", "data", "named"),
    [
        ("a.pdf", b"%PDF-1.4\n1 0 obj", "a PDF"),
        ("a.txt", b"%PDF-1.7\n%\xe2\xe3\xcf\xd3", "a PDF"),
        ("a.epub", b"%PDF-1.7\n", "a PDF"),
        ("a.rtf", b"{\\rtf1\\ansi Hello}", "an RTF"),
        ("a.docx", b"PK\x03\x04\x14\x00", "DOCX"),
        ("a.doc", b"\xd0\xcf\x11\xe0\xa1\xb1", "a Word"),
        ("a.mobi", b"Tales".ljust(60, b"\0") + b"BOOKMOBI", "a Kindle"),
        ("a.fb2", b"<FictionBook><p>Hello.</p>", "FictionBook"),
        ("a.srt", b"1\n00:00:01,000 --> 00:00:02,000\nHello.", "subtitles"),
    ],
)
def test_another_format_is_refused_by_its_name(tmp_path, name, data, named):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.* {named}"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["txt", "md"])
def test_a_chatbots_asides_are_reported_and_can_be_kept(tmp_path, suffix):
    path, omissions = tmp_path / f"a.{suffix}", Omissions()
    path.write_text("<think>Hm.</think>Take ~~20~~ 10 <del>g</del> mg.<!-- so -->")
    assert read(path, omissions).text == "Take 10 mg."
    taken = [("reasoning", "Hm."), ("deleted", "20"), ("deleted", "g"), ("markup", " so ")]
    assert omissions.taken == taken
    assert read(path, Omissions(["reasoning"])).text == "Hm. Take 10 mg."
    assert read(path, Omissions(["deleted"])).text == "Take 20 10 g mg."


def test_a_text_keeps_the_marks_that_may_be_a_models_tags():
    text = "<thinking> So <strong>what</strong>?"
    assert read_source(text, [], None, SpeechOptions(), Omissions()).text == text


def test_a_format_that_is_read_is_known_under_another_suffix(tmp_path):
    (tmp_path / "page").write_text("<!DOCTYPE html><p>Hello.")
    assert read(tmp_path / "page").text == "Hello."
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("mimetype", "application/epub+zip")
        with zipfile.ZipFile(write_epub(tmp_path / "a.epub")) as book:
            for name in book.namelist():
                zipped.writestr(name, book.read(name))
    assert list(outline(read(tmp_path / "a.zip"))) == list(PAGES)


@pytest.mark.parametrize("own", ["cp1252", "utf-8", "utf-16"])
def test_a_list_of_pronunciations_is_in_unicode_or_the_texts_encoding(tmp_path, own):
    (tmp_path / "say.txt").write_text("café = coffee", own)
    assert read_beside(tmp_path / "say.txt", "cp1252") == "café = coffee"


def test_chapters_are_chosen_as_pages_are_for_printing():
    assert chapter_ranges("2") == [(2, 2)]
    assert chapter_ranges("1 - 3, 5;7–") == [(1, 3), (5, 5), (7, None)]
    for wrong in "", "0", "3-1", "-2", "two", "1.5":
        with pytest.raises(ValueError, match="must be numbers"):
            chapter_ranges(wrong)


# Each {} is a word or more markup, and each @ a word.
HTML = [
    *("<p>{}", "<p>{}</p>", "<div>{} {}</div>", "<h2>{}</h2>", "{}<br>{}", "<b>{}", "</i>{}"),
    *("<ul><li>{}<li>{}</ul>", "<table><tr><td>{}<td>{}</table>", "<sup>{}</sup>"),
    *("<sub>{}</sub>", "<a href='#n'><sup>{}</sup></a>", "<span class='pagenum'>{}</span>"),
    *("<span epub:type='pagebreak' title='9'>{}</span>", "<nav>{}"),
    *("<a epub:type='noteref' href='#n'>{}</a>", "<aside epub:type='footnote'>{}</aside>"),
    *("<del>{}</del>", "<i hidden>{}</i>", "<ruby>@<rt>@</rt></ruby>", "<img alt='@'>"),
    *("<svg><text>@</text></svg>", "<!-- @ -->", "<script>@</script>", "<![CDATA[@]]>", "<![@]>"),
    "<math><mfrac><mi>@</mi><mi>{}</mi></mfrac></math>",
    *("<math><msubsup><mi>@</mi>{}</msubsup></math>", "<pre>{}\n\n{}</pre>", "{} &amp; {} < {}"),
]
MARKDOWN = [
    *("\n\n{}\n\n", "\n# {}\n", "\n- {}\n  - {}", "\n- - - - - - - - - - {}", "\n> {}"),
    *("\n12. {}", "*{}*", "**{}", "~~{}~~", "`@`", "\n```\n@\n```\n", "[{}](/)", "![@](/)"),
    *("\n\n[@]: @\n", "\n\n[@]: @.org\n", "\n\n[^1]: {}\n", "\n<script>\n{}", "\n<nav>\n{}"),
    *("<think>@</think>", "$\\text{@}$", "**{}.**@"),
    *("<!-- {}", "a<b {} c>d", "<@>", "5*2 {} 6*3", "{}  \n{}", "\n    {}", "\n---\n{}"),
    "\n\n| @ | @ |\n|---|---|\n| @ | @ | @ |\n\n",
]


@pytest.mark.parametrize("suffix", ["html", "epub", "md", "txt"])
def test_every_word_of_a_document_is_spoken_or_reported(tmp_path, suffix):
    forms = {"md": MARKDOWN + HTML, "txt": MARKDOWN}.get(suffix, HTML)
    path = tmp_path / f"a.{suffix}"
    for seed in range(120):
        choose, words, omissions = random.Random(seed).choice, [], Omissions()

        def word(words=words):
            words.append(f"w{len(words)}x")
            return words[-1]

        def part(depth, choose=choose):
            def filled(gap):
                return word() if gap[0] == "@" or not depth else part(depth - 1)

            return re.sub("{}|@", filled, choose(forms))

        text = "Start.\n\n" + " ".join(part(choose(range(4))) for _ in range(8))
        write_epub(path, {"One": text}) if suffix == "epub" else path.write_text(text)
        book = read(path, omissions)
        spoken = "\n".join(preview(book, Omissions(), SpeechOptions())).partition("\n\n1. ")[2]
        spoken = "\n".join(re.findall(r"(?m)^ +\d+  (.*)", spoken))
        found = re.findall(r"w\d+x", " ".join([spoken, *(text for _, text in omissions.taken)]))
        assert collections.Counter(found) == collections.Counter(words), text
        said = [int(number) for number in re.findall(r"w(\d+)x", spoken)]
        assert said == sorted(said), text
