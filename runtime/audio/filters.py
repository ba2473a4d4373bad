"""Passes mono audio through FFmpeg's filters, piece by piece."""

import contextlib
from typing import TYPE_CHECKING

from talkport.console import require
from talkport.types import Array

if TYPE_CHECKING:
    from av import AudioFrame


class Filters:
    """Each filter is its name and its options. `task` says what they are for."""

    def __init__(self, task: str, rate: int, *filters: tuple[str, str]) -> None:
        require("av", task)
        import av.filter

        self._graph, self._rate, self._samples = av.filter.Graph(), rate, 0
        form = f"sample_rate={rate}:sample_fmt=flt:channel_layout=mono:time_base=1/{rate}"
        steps = ("abuffer", form), *filters, ("abuffersink", "")
        self._graph.link_nodes(*(self._graph.add(*step) for step in steps)).configure()

    def feed(self, audio: Array | None) -> list["AudioFrame"]:
        """What is ready after this piece. None ends the audio."""
        import av

        frame, ready = None, []
        if audio is not None:
            frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
            frame.sample_rate, frame.pts = self._rate, self._samples
            self._samples += len(audio)
        self._graph.push(frame)
        with contextlib.suppress(BlockingIOError, EOFError):
            while isinstance(filtered := self._graph.pull(), av.AudioFrame):
                ready.append(filtered)
        return ready
