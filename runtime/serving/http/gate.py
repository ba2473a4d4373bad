"""Decides which requests get in."""

import hmac
import os

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from talkport.runtime.serving.http.dialects import refuse_for_speech
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.metrics import Metrics
from talkport.runtime.serving.http.seats import Seats
from talkport.runtime.serving.http.settings import Settings

PROBES = "/health", "/ready", "/metrics"
_PUBLIC = "/health", "/ready", "/", "/docs", "/openapi.json"
_SPEAKING = "/v1/audio/speech", "/v1/realtime", "/v1/chat"
_KEY_PROTOCOL = "openai-insecure-api-key."  # as a browser cannot give a WebSocket headers


class Gate:
    """Checks the API key, and turns requests away when the server is full or stopping."""

    def __init__(self, settings: Settings) -> None:
        self._key = settings.api_key and os.fsencode(settings.api_key)
        self._origins, self.seats = settings.origins, Seats(settings.limits.requests)

    def guard(self, app: ASGIApp, metrics: Metrics) -> ASGIApp:
        """The app finds a request's `seat` in its scope."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                counted = self._admit(HTTPConnection(scope))
            except ApiError as error:
                if scope["path"].startswith("/v1/audio/speech"):
                    metrics.note_outcome(error.outcome)
                return await error.response()(scope, receive, send)
            if not counted:
                return await app(scope, receive, send)
            with self.seats.seat() as seat:
                return await app({**scope, "seat": seat}, receive, send)

        return guarded

    def _admit(self, request: HTTPConnection) -> bool:
        """Whether it is work, as opposed to watching."""
        path = request.scope["path"]
        if path not in _PUBLIC:
            self._check_caller(request)
        if path not in ("/health", "/metrics"):
            self.seats.check_open()
        if path in PROBES:
            return False
        self.seats.check_room()
        if path.startswith(_SPEAKING):  # no route reads a query
            refuse_for_speech({f"?{name}": value for name, value in request.query_params.items()})
        return True

    def _check_caller(self, request: HTTPConnection) -> None:
        headers = request.headers
        if self._key:
            offered = (
                p for p in request.scope.get("subprotocols", ()) if p.startswith(_KEY_PROTOCOL)
            )
            given = headers.get("authorization") or next(offered, "").replace(
                _KEY_PROTOCOL, "Bearer "
            )
            scheme, _, key = given.encode("latin-1").partition(b" ")
            if not (hmac.compare_digest(key.strip(), self._key) and scheme.lower() == b"bearer"):
                message = "The API key is missing or wrong. Send `Authorization: Bearer KEY`."
                raise ApiError(401, "invalid_api_key", message)
        # A browser lets any page post a form to loopback, or open a WebSocket there.
        elif (origin := headers.get("origin")) is not None and not self._is_allowed(
            origin, request
        ):
            message = (
                "Without an API key or --cors, a server takes no requests from other sites' pages."
            )
            raise ApiError(403, "foreign_origin", message)

    def _is_allowed(self, origin: str, request: HTTPConnection) -> bool:
        is_ours = origin.partition("://")[2] == request.headers.get("host")
        return is_ours or origin in self._origins or "*" in self._origins
