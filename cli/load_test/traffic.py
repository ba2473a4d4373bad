"""Sends requests as a crowd of listeners would, and finds the largest that a server keeps."""

import asyncio
import random
import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence

from talkport.cli.load_test.results import Goal, Level, Reply, summarize
from talkport.errors import BusyError, TalkportError
from talkport.runtime.audio.clock import PlaybackClock
from talkport.types import Progress
from talkport.warnings import warn

# Sends a text, and calls back with the seconds in each piece of audio. It raises `BusyError` if
# the server is full, and `TalkportError` for any other failure.
Speak = Callable[[str, Callable[[float], None]], Awaitable[None]]

SILENCE_SECONDS = 60  # after which a request has failed
_RETRY_SECONDS = 1
_JOINING_SECONDS = 1
_TICK_SECONDS = 0.1
_MOST_LAG_SECONDS = 0.05


class Traffic:
    """Each level of load starts requests for `seconds`, and then hears them all out."""

    def __init__(
        self, speak: Speak, texts: Sequence[str], seconds: float, progress: Progress
    ) -> None:
        self._speak, self._texts, self._seconds, self._progress = speak, texts, seconds, progress
        self._received = 0.0  # seconds of audio

    async def warm_up(self) -> None:
        self._progress("Warming up")
        if error := (await self._request(min(self._texts, key=len))).error:
            raise TalkportError(f"A first request failed. {error}")

    async def arrivals(self, rate: float) -> Level:
        """A Poisson process, which does not slow down for a server that falls behind."""
        texts, gaps, loop = _shuffled(self._texts), random.Random(0), asyncio.get_running_loop()

        async def arrive() -> list[Reply]:
            start, due, requests = loop.time(), 0.0, []
            async with asyncio.TaskGroup() as group:
                while due < self._seconds:
                    await asyncio.sleep(start + due - loop.time())
                    requests.append(group.create_task(self._request(next(texts))))
                    due += gaps.expovariate(rate)
            return [request.result() for request in requests]

        return summarize(*await self._watch(f"Rate {rate:g}", [arrive()]), rate=rate)

    async def listeners(self, count: int, goal: Goal | None = None) -> Level:
        """Each asks again when its speech has been played, so `count` streams are always live.

        They join quickly, or the server would get ahead, and hide for long that it is too slow.
        That is a burst, so first requests are not counted. Each listener skips another share of
        what remains to be played of its first speech, which spreads the later requests.
        """
        texts, loop = _shuffled(self._texts), asyncio.get_running_loop()
        end = loop.time() + self._seconds

        async def listen(place: float) -> list[Reply]:
            await asyncio.sleep(place * _JOINING_SECONDS)
            wait = place * _time_to_next(await self._request(next(texts)))
            replies: list[Reply] = []
            while not replies or loop.time() + wait < end:
                await asyncio.sleep(wait)
                replies.append(reply := await self._request(next(texts)))
                wait = _time_to_next(reply)
            return replies

        crowd = [listen(i / count) for i in range(count)]
        return summarize(*await self._watch(f"Streams {count}", crowd), streams=count, goal=goal)

    async def sweep(self, goal: Goal, most: int, tell: Callable[[Level], None]) -> list[Level]:
        """Doubles the listeners until they miss the goal, and then bisects."""
        levels: dict[int, Level] = {}
        kept, missed = 0, most + 1
        while missed - kept > 1:
            count = min(2 * kept or 1, most) if missed > most else (kept + missed) // 2
            levels[count] = level = await self.listeners(count, goal)
            tell(level)
            kept, missed = (count, missed) if level.kept else (kept, count)
        return [levels[count] for count in sorted(levels)]

    async def _request(self, text: str) -> Reply:
        clock, loop = PlaybackClock(), asyncio.get_running_loop()

        def hear(seconds: float) -> None:
            if seconds:
                clock.deliver(seconds)
                self._received += seconds
                silence.reschedule(loop.time() + SILENCE_SECONDS)

        try:
            async with asyncio.timeout(SILENCE_SECONDS) as silence:
                await self._speak(text, hear)
        except TimeoutError:
            return Reply(clock, f"The server sent no audio for {SILENCE_SECONDS} s.")
        except TalkportError as error:
            refused = isinstance(error, BusyError) and not clock.started
            return Reply(clock, _one_line(str(error)), refused)
        return Reply(clock, None if clock.started else "The server's answer had no audio.")

    async def _watch(
        self, name: str, senders: Sequence[Awaitable[list[Reply]]]
    ) -> tuple[list[Reply], float]:
        """All their replies, and the seconds of audio that came in a second."""
        loop, advance = asyncio.get_running_loop(), self._progress(name)
        start, lags, self._received = loop.time(), [], 0

        async def tick() -> None:
            while True:
                before = loop.time()
                await asyncio.sleep(_TICK_SECONDS)
                lags.append(loop.time() - before - _TICK_SECONDS)
                advance((loop.time() - before) / self._seconds)

        ticking = asyncio.create_task(tick())
        try:
            replies = [reply for sent in await asyncio.gather(*senders) for reply in sent]
        finally:
            ticking.cancel()
        if sum(lag > _MOST_LAG_SECONDS for lag in lags) > len(lags) / 10:
            warn(
                f"This command itself ran up to {1000 * max(lags):.0f} ms late, and its figures "
                "include that. Give it a core of its own."
            )
        return replies, self._received / max(loop.time() - start, self._seconds)


def _time_to_next(reply: Reply) -> float:
    return _RETRY_SECONDS if reply.error else reply.clock.buffered


def _shuffled(texts: Sequence[str]) -> Iterator[str]:
    """All of them before any comes again, and in the same order for every level."""
    order = random.Random(0)
    while True:
        yield from order.sample(texts, len(texts))


def _one_line(message: str) -> str:
    """A server's words must not command the terminal."""
    return textwrap.shorten("".join(c if c.isprintable() else " " for c in message[:2000]), 500)
