"""How much a request may send."""

import asyncio
from dataclasses import dataclass

from fastapi import Request
from starlette.types import Message

from talkport.runtime.serving.http.errors import ApiError

_ESCAPED_CHARACTER_BYTES = 12  # a surrogate pair
_OTHER_FIELDS_BYTES = 1 << 16
_LONGEST_STALL = 30  # seconds, within a body


@dataclass(frozen=True)
class Limits:
    text: int  # characters
    upload: int  # bytes
    requests: int  # open at once

    @property
    def json(self) -> int:
        """Bytes that hold the longest text however it is spelled."""
        return self.text * _ESCAPED_CHARACTER_BYTES + _OTHER_FIELDS_BYTES

    async def speech_body(self, request: Request) -> bytes:
        """It may be larger by a clip, but not by values, which would take seconds to parse."""
        body = await limited(request, max(self.json, self.upload)).body()
        if body.count(b",") > self.json:
            message = f"Apart from a clip, this server takes at most {self.json:,} bytes here."
            raise ApiError(413, "request_too_large", message)
        return body

    def check_text(self, characters: int, param: str) -> None:
        if characters > self.text:
            message = (
                f"The text has {characters:,} characters, but this server takes at most "
                f"{self.text:,}. Split it into shorter requests."
            )
            raise ApiError(400, "string_above_max_length", message, param)


def limited(request: Request, most: int) -> Request:
    """The same request, whose body is refused once it stalls, or proves over `most` bytes."""
    too_large = ApiError(
        413, "request_too_large", f"This server takes at most {most:,} bytes here."
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        try:
            message = await asyncio.wait_for(request.receive(), _LONGEST_STALL)
        except TimeoutError:
            advice = f"No more of the request came within {_LONGEST_STALL} s. Send it again."
            raise ApiError(408, "invalid_request", advice) from None
        if (received := received + len(message.get("body", b""))) > most:
            raise too_large
        return message

    return Request(request.scope, receive)
