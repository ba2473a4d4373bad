"""A small book in the demo voice's words, and readers for what is made of one."""

import re
import zipfile

import av
import numpy as np

from tests.reference.chats import make_pixels
from tests.support.media import image_file

COVER = image_file(make_pixels(60, 40), "JPEG")
# The voice knows none of the markup's words, and refuses to say them. It does know "ten" and "six".
PAGES = {
    "Test one": "<p class='ten'>Hello <em>world</em>, this is a small speech model. Please call me "
    "to&#173;day.<a epub:type='noteref' href='notes.xhtml'>6</a></p><!-- six -->",
    "Test two": "<ul><li>Good morning.</li><li>Thank you very much.</li></ul><img alt='six'/>",
    "Test three": "<p>We can <a href='six/ten'>speak</a>\nnow. "
    "<span epub:type='pagebreak'>10</span>This is a very good model.</p><script>six(10)</script>",
}
SENTENCES = [
    *("Test one", "Hello world, this is a small speech model.", "Please call me today."),
    *("Test two", "Good morning.", "Thank you very much."),
    *("Test three", "We can speak now.", "This is a very good model."),
]


def write_epub(path, pages=PAGES, *, version=3, one_file=False, extra=()):
    bodies = [f"<h2 id='c{i}'>{title}</h2>{body}" for i, (title, body) in enumerate(pages.items())]
    bodies = ["".join(bodies)] if one_file else bodies
    links = {f"text/p%20{i * (not one_file)}.xhtml#c{i}": title for i, title in enumerate(pages)}
    head = "<?xml version='1.0' encoding='utf-8'?><html><head><title>Six</title></head><body>"
    files = {f"text/p {i}.xhtml": f"{head}{body}</body></html>" for i, body in enumerate(bodies)}
    items = [f"id='p{i}' href='text/p%20{i}.xhtml'" for i in range(len(bodies))][::-1]
    items = [f"{item} media-type='application/xhtml+xml'" for item in items]
    if version == 3:
        anchors = "".join(f"<li><a href='{link}'>{title}</a></li>" for link, title in links.items())
        files["toc"] = f"{head}<nav epub:type='toc'><ol>{anchors}</ol></nav></body></html>"
        items += ["id='toc' href='toc' properties='nav'"]
        items += ["id='art' href='art.jpg' properties='cover-image'"]
    else:
        point = "<navPoint><navLabel><text>{1}</text></navLabel><content src='{0}'/></navPoint>"
        points = "".join(point.format(*link) for link in links.items())
        files["toc"] = f"<ncx xmlns='ncx'><navMap>{points}</navMap></ncx>"
        items += ["id='toc' href='toc' media-type='application/x-dtbncx+xml'"]
        items += ["id='art' href='art.jpg'"]
    cover = "<meta name='cover' content='art'/>" * (version == 2)
    spine = "".join(f"<itemref idref='p{i}'/>" for i in range(len(bodies)))
    files["book.opf"] = (
        "<package xmlns='opf' xmlns:dc='dc'><metadata><dc:title>A Tést</dc:title>"
        f"<dc:creator>Anonymous</dc:creator>{cover}"
        f"</metadata><manifest>{''.join(f'<item {item}/>' for item in items)}</manifest>"
        f"<spine>{spine}</spine></package>"
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        root = "<container><rootfiles><rootfile full-path='in/book.opf'/></rootfiles></container>"
        archive.writestr("META-INF/container.xml", root)
        for name, data in (files | {"art.jpg": COVER}).items():
            archive.writestr(f"in/{name}", data)
        for name, data in extra:
            archive.writestr(name, data)
    return path


def read_cues(path):
    """Each subtitle's start, end and text."""

    def seconds(stamp):
        hours, minutes, rest = stamp.replace(",", ".").split(":")
        return 3600 * int(hours) + 60 * int(minutes) + float(rest)

    cues = re.findall(r"^\d+\n(\S+) --> (\S+)\n(.*?)\n\n", path.read_text(), re.M | re.S)
    return [(seconds(start), seconds(end), text.replace("\n", " ")) for start, end, text in cues]


def decoded(path):
    with av.open(path) as file:
        frames = [frame.to_ndarray()[0] for frame in file.decode(audio=0)]
        return np.concatenate(frames), file.streams.audio[0].rate


def outline(book):
    return {chapter.title: [block.text for block in chapter.blocks] for chapter in book.chapters}
