"""A session's items in their order, under OpenAI's rules for adding and naming them."""

from dataclasses import dataclass
from typing import Any

from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.realtime.turn import Turn, describe_item, new_id

_KEPT = 64  # responses, and messages that are done with
_LONGEST_ID = 64


@dataclass(eq=False)
class Message:
    """A client's item."""

    item_id: str
    role: str
    texts: list[str]
    pending: bool  # it is yet to be spoken

    @property
    def text(self) -> str:
        return " ".join(self.texts)

    def describe(self) -> dict[str, Any]:
        kind = "output_text" if self.role == "assistant" else "input_text"
        content = [{"type": kind, "text": text} for text in self.texts]
        return describe_item(self.item_id, self.role, "completed", content)


Item = Message | Turn


class Conversation:
    def __init__(self) -> None:
        self.items: list[Item] = []

    @property
    def pending(self) -> list[Message]:
        return [item for item in self.items if isinstance(item, Message) and item.pending]

    def add(self, item: Item, previous_id: str | None = None) -> None:
        if any(other.item_id == item.item_id for other in self.items):
            message = f"There is already an item {item.item_id!a}. Give this one another id."
            raise ApiError(400, "item_create_duplicate_item_id", message, "item.id")
        place = 0 if previous_id == "root" else len(self.items)
        if previous_id not in (None, "root"):
            place = self.items.index(self.find(previous_id, "previous_item_id")) + 1
        self.items.insert(place, item)
        self._forget_old_items(but=item)

    def find(self, item_id: object, param: str) -> Item:
        if item := next((item for item in self.items if item.item_id == item_id), None):
            return item
        message = f"No recent item has the id {ascii(item_id)[: 2 + _LONGEST_ID]}."
        raise ApiError(400, "item_not_found", message, param)

    def id_before(self, item: Item) -> str | None:
        place = self.items.index(item)
        return self.items[place - 1].item_id if place else None

    def read_input(self, given: Any) -> Item:
        """One of a response's `input`, which may refer to an item."""
        match given:
            case {"type": "item_reference"}:
                return self.find(given.get("id"), "response.input")
        return read_message(given)

    def _forget_old_items(self, but: Item) -> None:
        turns: list[Item] = [item for item in self.items if isinstance(item, Turn)]
        done = [item for item in self.items if isinstance(item, Message) and not item.pending]
        old = {*turns[:-_KEPT], *done[:-_KEPT]} - {but}
        self.items = [item for item in self.items if item not in old]


def read_message(given: Any) -> Message:
    match given:
        case {"role": "user" | "assistant" | "system" as role, "content": list(parts)}:
            texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
            if all(isinstance(text, str) for text in texts):
                return Message(
                    _read_id(given.get("id")), role, list(map(str, texts)), role != "system"
                )
    message = "This server only speaks, so an item must be a message whose content is all text."
    raise ApiError(400, "invalid_value", message, "item")


def _read_id(given: object) -> str:
    if given is None or given == "":
        return new_id("item")
    if not isinstance(given, str) or len(given) > _LONGEST_ID or given == "root":
        message = f"An item's id must be a text of up to {_LONGEST_ID} characters, and not root."
        raise ApiError(400, "invalid_value", message, "item.id")
    return given
