"""Listens, serves, and drains when told to stop."""

import asyncio
import logging
import socket
import time
from types import FrameType

import python_multipart  # noqa: F401  # the unused ones would otherwise be missed only when needed
import uvicorn
import websockets  # noqa: F401
from starlette.middleware.cors import CORSMiddleware

from talkport import Synthesizer
from talkport.errors import TalkportError
from talkport.runtime.serving.http.access import REQUEST_ID, with_request_ids
from talkport.runtime.serving.http.app import make_app
from talkport.runtime.serving.http.errors import log
from talkport.runtime.serving.http.gate import Gate
from talkport.runtime.serving.http.metrics import Metrics
from talkport.runtime.serving.http.responses import IGNORED
from talkport.runtime.serving.http.settings import Settings
from talkport.runtime.serving.http.speaking import SpeechService

_POLL_SECONDS = 0.05
_BROKEN_OFF = "ASGI callable returned without completing response."  # we do so, and log the cause


def listen(host: str, port: int) -> socket.socket:
    try:
        places = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(places, key=lambda place: place[0])  # IPv4 if it has both
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TalkportError(
            f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --host or --port."
        ) from error
    # asyncio does this only for sockets of its own. Without it, a small chunk can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Drains by itself: uvicorn would drop WebSockets and stop answering probes at once."""

    def __init__(self, tts: Synthesizer, settings: Settings) -> None:
        gate = Gate(settings)
        self._seats = seats = gate.seats
        metrics, limits = Metrics(tts, lambda: len(seats.working)), settings.limits
        service = SpeechService(tts, metrics, settings) if tts.can_speak else None
        app = gate.guard(make_app(tts, service, metrics, settings), metrics)
        if settings.origins:
            shown = [REQUEST_ID, IGNORED]
            app = CORSMiddleware(app, settings.origins, ["*"], ["*"], expose_headers=shown)
        config = uvicorn.Config(
            with_request_ids(app, logged=settings.access_log),
            lifespan="off",
            log_config=None,
            access_log=False,
            ws_max_size=limits.json,
            ws_ping_timeout=None,  # a ping queues behind the audio that a player has yet to read
            ws_per_message_deflate=False,
        )
        super().__init__(config)
        logging.getLogger("uvicorn.error").addFilter(lambda record: record.msg != _BROKEN_OFF)
        self._drain_seconds, self._deadline = settings.drain_seconds, 0.0
        self.requests_cut = 0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            host, port, *_ = listener.getsockname()
            log.info("Serving on http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the waiting."""
        self._deadline = time.monotonic() + (0 if self.should_exit else self._drain_seconds)
        self.should_exit = self._seats.draining = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Stopping, once %d open requests have finished.", len(self._seats.working))
        self._seats.dismiss_idle()
        cutting = asyncio.create_task(self._cut_at_deadline())
        while self._seats.working:
            await asyncio.sleep(_POLL_SECONDS)
        await super().shutdown(sockets)  # waits for what has been written to leave
        cutting.cancel()

    async def _cut_at_deadline(self) -> None:
        while time.monotonic() < self._deadline:
            await asyncio.sleep(_POLL_SECONDS)
        self.requests_cut = len(self._seats.working)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
