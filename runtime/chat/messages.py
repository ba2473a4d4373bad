"""Reads a conversation in the forms that OpenAI's clients, transformers and vLLM write."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from talkport.errors import InputError
from talkport.runtime.chat.tools import ToolCall, read_earlier_calls
from talkport.runtime.data_urls import is_data_url, read_data_url
from talkport.runtime.text.checks import check_text

MAX_MEDIA_BYTES = 512 << 20

Kind = Literal["audio", "image", "video"]
Find = Callable[[str], bytes]  # the contents of whatever a text other than a data URL names

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")} | {"developer": "system"}
_TEXTS = "text", "refusal"
_KINDS: dict[str, Kind] = {"audio": "audio", "audio_url": "audio", "input_audio": "audio"}
_KINDS |= {"image": "image", "image_url": "image", "video": "video", "video_url": "video"}
_MOST_STOPS, _LONGEST_STOP = 16, 256  # they are sought after each token, on the thinker's thread
_SHOWN = 60  # characters of a bad value


@dataclass(frozen=True)
class Attachment:
    kind: Kind
    source: Any
    place: str  # where in the messages it is

    @property
    def name(self) -> str:
        is_file = isinstance(self.source, os.PathLike | str) and not is_data_url(self.source)
        return (
            os.fspath(self.source)[-4 * _SHOWN :] if is_file else f"The {self.kind} in {self.place}"
        )

    def read(self, find: Find) -> Any:
        """A file's bytes. Anything else, such as an array, is left as it is."""
        source = self.source
        if is_data_url(source):
            source = read_data_url(source, self.name)
        elif isinstance(source, str | os.PathLike):
            source = find(os.fspath(source))
        if not isinstance(source, bytes | bytearray | memoryview):
            return source
        if len(source) > MAX_MEDIA_BYTES:
            raise InputError(f"{self.name} is over {MAX_MEDIA_BYTES >> 20} MiB. Make it smaller.")
        return bytes(source)


@dataclass(frozen=True)
class Message:
    role: str
    content: str | list[str | Attachment]
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    call_id: str = ""  # of the call that it has the result of

    @property
    def parts(self) -> list[str | Attachment]:
        return [self.content] if isinstance(self.content, str) else self.content


def read_messages(given: object) -> list[Message]:
    """A text alone is a user's message."""
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(given, Sequence) or not given:
        raise InputError(
            f"messages is {_shown(given)}, but it must be a text or a list of messages."
        )
    messages = [_read_message(message, f"messages[{i}]") for i, message in enumerate(given)]
    if (last := messages[-1]).tool_calls:
        raise InputError("The last message has tool_calls. Follow it with their results.")
    if last.role == "user" and not any(isinstance(p, Attachment) or p.strip() for p in last.parts):
        raise InputError("The last message is empty. Give a text, or some media.")
    # The Thinking model is trained to see only the reasoning since the user last spoke.
    asked = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)
    messages[:asked] = [replace(message, reasoning="") for message in messages[:asked]]
    return _with_results_in_order(messages)


def read_stops(stop: object) -> list[str]:
    stops = [] if stop is None else stop if isinstance(stop, list | tuple) else [stop]
    if len(stops) > _MOST_STOPS:
        raise InputError(f"stop has {len(stops):,} texts, but at most {_MOST_STOPS} are taken.")
    if "" in stops:
        raise InputError("A stop text is empty. Give it some characters, or leave it out.")
    return [check_text(text, "stop text", _LONGEST_STOP) for text in stops]


def read_file(name: str) -> bytes:
    """A `Find` for callers who may read this machine's files."""
    if name.lower().startswith(("http://", "https://")):
        raise InputError(f"{name[:_SHOWN]} is a URL, and talkport fetches nothing. Give the file.")
    if name.startswith("file://"):
        from urllib.request import url2pathname

        name = url2pathname(name.removeprefix("file://"))
    try:
        with Path(name).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_MEDIA_BYTES
            data = b"" if too_large else file.read(MAX_MEDIA_BYTES + 1)  # it may be a pipe
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {name[-4 * _SHOWN :]}: {reason}.") from error
    if too_large:
        raise InputError(f"{name} is over {MAX_MEDIA_BYTES >> 20} MiB. Make it smaller.")
    return data


def _with_results_in_order(messages: Sequence[Message]) -> list[Message]:
    """The model is shown no ids, so only their order tells it which result is of which call."""
    ordered: list[Message] = []
    for role, run in itertools.groupby(messages, lambda message: message.role):
        group = list(run)
        if role == "tool":
            if not (ordered and ordered[-1].tool_calls):
                raise InputError(
                    f"messages[{len(ordered)}] has the role 'tool', so it must follow the "
                    "assistant's message with the tool_calls."
                )
            places = {call.id: i for i, call in enumerate(ordered[-1].tool_calls)}
            if all(result.call_id in places for result in group):
                group.sort(key=lambda result: places[result.call_id])
        ordered += group
    return ordered


def _read_message(message: object, place: str) -> Message:
    if not isinstance(message, Mapping):
        raise InputError(f"{place} is {_shown(message)}, but it must have a role and content.")
    role, content = message.get("role"), message.get("content")
    if not (isinstance(role, str) and role in _ROLES):
        raise InputError(f"{place} has the role {_shown(role)}. Choose from: {', '.join(_ROLES)}.")
    if calls := read_earlier_calls(message.get("tool_calls"), f"{place}.tool_calls"):
        if role != "assistant":
            raise InputError(f"{place} has tool_calls, which only the assistant's message can.")
        content = "" if content is None else content
    if role == "assistant" and content is None:
        content = message.get("refusal")
    if isinstance(content, str):
        read = Message(_ROLES[role], check_text(content, f"content of {place}"))
    elif isinstance(content, list | tuple):
        parts = [_read_part(part, f"{place}.content[{i}]") for i, part in enumerate(content)]
        read = Message(_ROLES[role], parts)
    else:
        raise InputError(
            f"{place} has the content {_shown(content)}. Give a text, or a list of parts."
        )
    if role == "tool":
        call_id = check_text(message.get("tool_call_id") or "", f"tool_call_id of {place}")
        return replace(read, call_id=call_id)
    return _read_answer(read, calls, place) if role == "assistant" else read


def _read_answer(message: Message, calls: Sequence[ToolCall], place: str) -> Message:
    texts = [part for part in message.parts if isinstance(part, str)]
    if len(texts) < len(message.parts):
        raise InputError(f"{place} is the assistant's, so it can hold only text.")
    text, reasoning = "".join(texts), ""
    if text.lstrip().startswith("<think>"):
        reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
        text = text.lstrip("\n")
    return Message(message.role, text, reasoning.strip("\n"), calls)


def _read_part(part: object, place: str) -> str | Attachment:
    if isinstance(part, str):
        return check_text(part, f"text of {place}")
    kind = part.get("type") if isinstance(part, Mapping) else None
    if not (isinstance(part, Mapping) and isinstance(kind, str) and kind in (*_TEXTS, *_KINDS)):
        raise InputError(
            f"{place} has the type {_shown(kind)}. Choose from: text, {', '.join(_KINDS)}."
        )
    if kind in _TEXTS:
        return check_text(part.get(kind), f"text of {place}")
    source = next((part[key] for key in (kind, "url", "path") if part.get(key) is not None), None)
    if isinstance(source, Mapping):
        source = source.get("data" if kind == "input_audio" else "url")
    if source is None:
        inner = "data" if kind == "input_audio" else "url"
        raise InputError(f'{place} has no media. Give it as "{kind}": {{"{inner}": ...}}.')
    if kind == "input_audio" and isinstance(source, str) and ":" not in source[:_SHOWN]:
        source = f"data:;base64,{source}"
    return Attachment(_KINDS[kind], source, place)


def _shown(value: object) -> str:
    return ascii(value)[:_SHOWN]
