"""The page at `/`. It is served as one file, so it needs no other route that is open without a key.

In `index.html`, a comment that is just a file's name stands for that file. The scripts thus make
one module, in which each may use what those before it declare.
"""

import re
from pathlib import Path

_INCLUDE = re.compile(rb"/\* (\w+\.(?:css|js)) \*/")


def page_html() -> bytes:
    folder = Path(__file__).parent
    index = (folder / "index.html").read_bytes()
    return _INCLUDE.sub(lambda name: (folder / name[1].decode()).read_bytes(), index)
