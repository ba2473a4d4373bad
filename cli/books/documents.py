"""Reads a book's text and structure from Markdown, HTML or plain text, without the markup."""

import re

from talkport.cli.books.book import Block, Book, Omissions
from talkport.cli.books.chapters import by_headings, is_heading, without_licence
from talkport.cli.books.markdown import render_markdown
from talkport.cli.books.page import read_page
from talkport.cli.books.roles import PAGE_MARK
from talkport.cli.books.wrapping import unwrap
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.markdown import MarkdownStripper
from talkport.runtime.text.markup import without_markup


def read_markdown(text: str, omissions: Omissions) -> Book:
    markup, fields = render_markdown(book_within(text, omissions), omissions)
    book = read_html(markup, omissions)
    book.title, book.author = fields.get("title", book.title), fields.get("author", "")
    return book


def read_html(text: str, omissions: Omissions) -> Book:
    page = read_page(text, omissions)
    blocks = [block for block in without_licence(page.blocks, omissions) if block.text]
    if sum(bool(block.level) for block in blocks) < 2:  # as a word processor saves it
        blocks = [Block(b.text, 2) if not b.level and is_heading(b.text) else b for b in blocks]
    book = by_headings(blocks)
    book.title, book.author = page.title or book.title, page.author
    return book


def read_plain(text: str, *, markdown: bool) -> Book:
    """A line such as "Chapter 3" is a heading, and with `markdown` so is "# The Road"."""
    blocks = []
    for paragraph in re.split(r"\n\s*\n", unwrap(without_markup(text) if markdown else text)):
        marks = re.match(r" *(#{1,6}) ", paragraph) if markdown else None
        spoken = MarkdownStripper().feed(paragraph, last=True) if markdown else paragraph
        for place, line in enumerate(filter(None, clean(spoken).split("\n"))):
            blocks.append(Block(line, len(marks[1]) if marks and not place else is_heading(line)))
    return by_headings(blocks)


def book_within(text: str, omissions: Omissions) -> str:
    """A text file without its licence and its page numbers."""
    (block,) = without_licence([Block(text)], omissions)
    return PAGE_MARK.sub(lambda mark: omissions.take("page number", mark[0]), block.text)
