"""The thinker's worker. It has rows of its own, and the talker's scheduler."""

from talkport.engines.interface import Engine
from talkport.runtime.chat.history import History
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.chat.thinker import ThinkerRunner
from talkport.runtime.generation.loop import EngineLoop, Turns, batch_limits
from talkport.runtime.generation.scheduler import Batch


class ThinkerWorker(EngineLoop[TextRequest]):
    def __init__(
        self, engine: Engine, prompter: Prompter, max_queue: int, turns: Turns | None
    ) -> None:
        super().__init__(engine, batch_limits(engine, prompter.manifest), max_queue, turns)
        self._thinker = ThinkerRunner(engine, prompter, self.scheduler.running)
        self._history = History(engine, prompter.manifest)

    def run_next_batch(self) -> bool:
        if batch := self._next_batch():
            self._attempt(batch)
        return batch is not None

    def _run(self, batch: Batch) -> None:
        row = batch.rows[0]
        match batch.kind:
            case "reset":
                self._thinker.reset(row)
                self._history.restore(row, self.scheduler.running[row])
            case "prefill":
                self._thinker.prefill(row, batch.tokens)
            case "step":
                self._thinker.step(batch.rows)

    def _release(self, row: int, task: TextRequest) -> None:
        self._history.keep(row, task)
        self._thinker.release(row)
