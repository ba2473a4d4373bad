"""Counts the open requests, and keeps idle WebSockets from taking their places.

A WebSocket is a request only while it has work. As many again may be idle, and past that the one
which has been idle longest is dismissed.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from talkport.runtime.serving.http.errors import ApiError

_DRAINING = 503, "shutting_down", "The server is shutting down."


class Seats:
    def __init__(self, most: int) -> None:
        self._most, self.draining = most, False
        self.working: set[Seat] = set()
        self.idle: dict[Seat, None] = {}  # the latest last

    def check_open(self) -> None:
        if self.draining:
            raise ApiError(*_DRAINING)

    def check_room(self) -> None:
        if len(self.working) >= self._most:
            message = f"The server is full, with {self._most} requests open. Try again."
            raise ApiError(429, "server_busy", message)

    @contextlib.contextmanager
    def seat(self) -> Iterator["Seat"]:
        """For a connection, which starts out working."""
        self.working.add(seat := Seat(self))
        try:
            yield seat
        finally:
            self.working.discard(seat)
            self.idle.pop(seat, None)

    def dismiss_idle(self) -> None:
        """Those that there is no room for, which while draining is all of them."""
        crowded = 429, "server_busy", "The server has too many idle connections. Connect again."
        while len(self.idle) > (0 if self.draining else self._most):
            del self.idle[seat := next(iter(self.idle))]
            seat.dismissed.set_result(ApiError(*_DRAINING if self.draining else crowded))


class Seat:
    """Its connection is idle whenever each of its jobs has been ended."""

    def __init__(self, seats: Seats) -> None:
        self._seats, self._jobs = seats, 1
        self.dismissed: asyncio.Future[ApiError] = asyncio.Future()

    def begin_job(self, *, refusable: bool = True) -> None:
        seats = self._seats
        if self.dismissed.done():
            raise self.dismissed.result()
        if refusable:
            seats.check_open()
            if not self._jobs:
                seats.check_room()
        self._jobs += 1
        seats.idle.pop(self, None)
        seats.working.add(self)

    def end_job(self) -> None:
        self._jobs -= 1
        if not self._jobs:
            self._seats.working.remove(self)
            self._seats.idle[self] = None
            self._seats.dismiss_idle()

    async def dismissal(self) -> ApiError:
        return await asyncio.shield(self.dismissed)
