"""Files that come inside a request."""

import base64
import urllib.parse

from talkport.errors import InputError


def is_data_url(source: object) -> bool:
    return isinstance(source, str) and source[:5].lower() == "data:"


def read_data_url(url: str, name: str) -> bytes:
    """Its base64 may be wrapped, unpadded, or of the kind that is safe in URLs."""
    header, _, payload = url.partition(",")
    try:
        if header.lower().endswith(";base64"):
            joined = "".join(urllib.parse.unquote(payload).split()).rstrip("=")
            return base64.b64decode(joined + "=" * (-len(joined) % 4), b"-_", validate=True)
    except ValueError:
        pass
    raise InputError(f"{name} is not valid base64.")
