"""What a request may hold on to, and for how long."""

import asyncio
import json
import threading
from unittest import mock

import pytest
from fastapi import Request

from talkport.runtime.serving.http import limits
from talkport.runtime.serving.http.chat import ChatService
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.seats import Seats

PICTURE = [{"type": "image_url", "image_url": {"url": "data:;base64,"}}]


def request_of(receive):
    return Request({"type": "http", "headers": []}, receive)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


def test_a_chat_that_hangs_up_keeps_its_place_until_its_media_are_decoded():
    started, chats, may_end = [], [], threading.Event()

    def decoding(messages, **_):
        started.append(messages[0]["content"])
        may_end.wait(60)
        chats.append(chat := mock.MagicMock())
        return chat

    async def hanging_up(service, content, gone):
        async def body():
            data = json.dumps({"messages": [{"role": "user", "content": content}]}).encode()
            return {"type": "http.request", "body": data}

        async def hang_up():
            await gone.wait()
            return {"type": "http.disconnect"}

        await (await service.respond(request_of(body)))({}, hang_up, None)

    async def scenario():
        settings = mock.Mock(limits=limits.Limits(1, 1000, 1), strict=False)
        service, gone = ChatService(mock.Mock(chat=decoding), None, settings), asyncio.Event()
        first = [asyncio.create_task(hanging_up(service, PICTURE, gone)) for _ in range(3)]
        await until(lambda: len(started) == 2)
        gone.set()
        await first[2]  # which was only waiting
        later = [
            asyncio.create_task(hanging_up(service, c, asyncio.Event())) for c in (PICTURE, "Hi")
        ]
        await until(lambda: "Hi" in started)
        seen = started.copy(), [task.done() for task in first]
        for task in later:
            task.cancel()
        await asyncio.wait(later[:1], timeout=1)
        may_end.set()
        await asyncio.wait(first + later)
        return seen

    assert asyncio.run(scenario()) == ([PICTURE, PICTURE, "Hi"], [False, False, True])
    assert [chat.__exit__.call_count for chat in chats] == [1, 1, 1]


def test_a_body_that_stalls_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "_LONGEST_STALL", 0.01)
    with pytest.raises(ApiError, match="No more of the request came"):
        asyncio.run(limits.limited(request_of(asyncio.Event().wait), 100).body())


def test_an_idle_connection_gets_work_only_while_there_is_room():
    async def scenario():
        with (seats := Seats(1)).seat() as idle:
            idle.end_job()
            with seats.seat(), pytest.raises(ApiError, match="1 requests open"):
                idle.begin_job()
            idle.begin_job(), idle.begin_job(), idle.end_job()
            seats.draining = True
            seats.dismiss_idle()
            assert (seats.working, idle.dismissed.done()) == ({idle}, False)
            idle.end_job()
            assert (await idle.dismissal()).code == "shutting_down"

    asyncio.run(scenario())
