"""What is left of a chatbot's Markdown, whole or in fragments."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.markdown import MarkdownStripper

REPLY = """\
# A **short** plan

*One* way, with `code`, ~~no~~ __bold__ _words_ and a [link to **it**](http://a.b/c_(d) "T").
![A cat](cat.png) costs \\*nothing\\*.

Steps
-----
- Buy eggs
  and milk.
* Go ***home***.
    + Rest

> A quote
> of two lines.

***
```python
print(1)
```
这是**重点**内容。
"""


def stripped(*fragments):
    stripper = MarkdownStripper()
    return clean("".join(map(stripper.feed, fragments)) + stripper.feed("", last=True))


def test_the_words_and_paragraphs_are_those_that_a_parser_finds():
    def words(token):
        if token.type == "softbreak":
            return " "
        return "".join(map(words, token.children)) if token.children else token.content

    tokens = MarkdownIt().enable("strikethrough").parse(REPLY)
    assert stripped(REPLY).split("\n") == [words(t).strip() for t in tokens if t.content]


def test_tables_and_numbered_lists_are_read_row_by_row():
    table = "| Name | Age |\r\n|:--|--:|\r\n| Ann Lee | 7 |\r\nThen:\n1. One\n2) Two"
    assert stripped(table).split("\n") == [
        "Name , Age ,",
        "Ann Lee , 7 ,",
        "Then:",
        "1. One",
        "2) Two",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2 * 3 = 2*3, and 2**3 > 7.",
        "A snake_case name, C# and #1 - or a | b.",
        "[SPEAKER0] Ha [laugh] (really)! <|speaker:1|> <b",
        "-5 degrees in 1984. About ~5 of C:\\Users!",
    ],
)
def test_plain_text_stays_as_it_is(text):
    assert stripped(text) == stripped(*text) == text


PIECES = [*"*_~`\\![]()|#>-+ \n\r<", "br>", "```", "1. ", "2", "ab", "重", "](", " - ", "  "]


@settings(max_examples=500)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=6))
def test_fragments_give_what_the_whole_does(fragments):
    text = "".join(fragments)
    assert (
        stripped(*fragments) == stripped(*text) == clean(MarkdownStripper().feed(text, last=True))
    )


def test_words_inside_an_open_mark_are_not_held_back():
    assert MarkdownStripper().feed("**Yes, it") == "Yes, it"
