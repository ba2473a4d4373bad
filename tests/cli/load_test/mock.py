"""Speech servers whose latency and capacity are known, on a clock that the machine cannot slow.

The command runs unchanged, and speaks HTTP through real sockets. Time passes only while neither
end has anything to do.
"""

import asyncio
import contextlib
import json
import selectors
import socket
from dataclasses import dataclass

WORD_SECONDS = 0.4  # each word is one chunk of audio
RATE = 24000


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if not (ready := super().select(0)):
            assert timeout is not None, "both ends wait for ever"
            self.now += timeout
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    """Every connection leads to `server` over a socket pair, on which no byte is ever in flight."""

    def __init__(self, server):
        super().__init__(selector := _Selector())
        self.clock, self._server = selector, server
        self._clock_resolution = 1e-6  # above the rounding of a clock that has run for long

    def time(self):
        return self.clock.now

    async def create_connection(self, protocol_factory, *address, **options):
        near, far = socket.socketpair()
        serving = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._server.serve)
        await super().create_connection(lambda: serving, sock=far)
        return await super().create_connection(protocol_factory, sock=near)


@dataclass
class Request:
    time: float
    path: str
    head: str
    fields: dict

    @property
    def words(self):
        return len(self.fields["input"].split())


class Response:
    def __init__(self, writer):
        self._writer = writer

    def start(self, status=200, kind="audio/pcm"):
        head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n"
        self._writer.write(head.encode())

    def send(self, data):
        self._writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send_word(self):
        self.send(bytes(round(2 * RATE * WORD_SECONDS)))

    def fail(self, status, message):
        self.start(status, "application/json")
        self.send(json.dumps({"error": {"message": message}}).encode())


class Server:
    """`answer` takes a request and its response. By raising `ConnectionError`, it hangs up."""

    def __init__(self, answer):
        self._answer, self.requests = answer, []

    async def serve(self, reader, writer):
        endings = asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                size = int(head.lower().split("content-length:")[1].split()[0])
                fields = json.loads(await reader.readexactly(size))
                now = asyncio.get_running_loop().time()
                self.requests.append(request := Request(now, head.split()[1], head, fields))
                await self._answer(request, response := Response(writer))
                response.send(b"")


def paced(latency, word_seconds):
    """Any number of requests, each with its first word after `latency`, and then at that pace."""

    async def answer(request, response):
        response.start()
        for word in range(request.words):
            await asyncio.sleep(word_seconds if word else latency)
            response.send_word()

    return Server(answer)


def with_rows(rows, latency, *, queue):
    """A request holds a row until it has all but been played. Others wait, or are refused."""
    free = asyncio.Semaphore(rows)

    async def answer(request, response):
        if free.locked() and not queue:
            response.fail(429, "Full.")
            return
        async with free:
            response.start()
            await asyncio.sleep(latency)
            for _ in range(request.words):
                response.send_word()
                await asyncio.sleep(WORD_SECONDS - 1e-4)

    return Server(answer)


def with_one_processor(speed):
    """Requests take turns at making a word, `speed` times as fast as it is played."""
    processor = asyncio.Lock()

    async def answer(request, response):
        response.start()
        for _ in range(request.words):
            async with processor:
                await asyncio.sleep(WORD_SECONDS / speed)
            response.send_word()

    return Server(answer)
