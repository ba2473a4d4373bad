"""The metrics that both servers give, under the same names and with the same meaning."""

from typing import Literal, NamedTuple, get_args

Outcome = Literal["finished", "cut", "cancelled", "refused", "busy", "failed"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Described(NamedTuple):
    name: str
    help: str


SPEECHES = Described("talkport_speeches_total", "Speeches that have ended, by outcome.")
UNDERRUNS = Described("talkport_underruns_total", "Times that a player would have run dry.")
ROWS_HELD = Described("talkport_rows_held", "Rows of the batch in use.")
QUEUED = Described("talkport_queued_requests", "Waiting for a row.")
FIRST_AUDIO = Described("talkport_first_audio_seconds", "From arrival to the first audio.")
FIRST_AUDIO_BUCKETS = 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0, 2.0, 5.0, 10.0, 30.0
