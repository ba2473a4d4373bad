"""An evaluation's findings as a table, as JSON, and as a page that needs no other file."""

import base64
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from talkport.evaluation.measures import WORD_ERRORS, Cell, Table, tabulate
from talkport.evaluation.takes import Evaluation, Take
from talkport.runtime.audio.encoder import AudioEncoder
from talkport.runtime.results import Chunk


@dataclass(frozen=True)
class Report:
    evaluations: list[Evaluation]
    seeds: int
    recognizer: str
    speaker_model: str | None
    max_wer: float | None

    @cached_property
    def table(self) -> Table:
        return tabulate(self.evaluations, self.seeds)

    @property
    def sentences(self) -> int:
        return len(self.evaluations[0].takes) // self.seeds

    @property
    def notes(self) -> list[str]:
        """How to read the table."""
        judges = " and ".join(filter(None, [self.recognizer, self.speaker_model]))
        notes = [f"Sentences: {self.sentences}. Seeds for each: {self.seeds}. Judged by {judges}."]
        if self.sentences < 2:
            return [*notes, "One sentence gives no intervals."]
        notes.append("Each range is a 95% confidence interval.")
        if len(self.evaluations) > 1:
            notes.append("* differs from the first bundle by more than chance would explain.")
        return notes

    @property
    def failure(self) -> str | None:
        """Why the gate is shut, if it is."""
        limit = self.max_wer
        over = [
            f"{evaluation.bundle} has {cell.estimate.value:.2%}"
            for evaluation, cell in zip(self.evaluations, self.table[WORD_ERRORS], strict=True)
            if cell and limit is not None and cell.estimate.value > limit
        ]
        return (
            f"Word errors may be at most {limit:.2%}, but {' and '.join(over)}." if over else None
        )

    def rows(self) -> list[list[str]]:
        def written(cell: Cell | None) -> str:
            if cell is None:
                return "-"
            return cell.value + "*" * cell.differs + f" ({cell.interval})" * bool(cell.interval)

        header = ["", *(evaluation.bundle for evaluation in self.evaluations)]
        return [header] + [[m.label, *map(written, cells)] for m, cells in self._measured().items()]

    def fields(self) -> dict[str, Any]:
        bundles = [
            {"bundle": evaluation.bundle}
            | {measure.key: _cell_fields(cells[column]) for measure, cells in self.table.items()}
            | {"takes": list(map(_take_fields, evaluation.takes))}
            for column, evaluation in enumerate(self.evaluations)
        ]
        named = "sentences", "seeds", "recognizer", "speaker_model", "max_wer"
        settings = {name: getattr(self, name) for name in named}
        return {"passed": not self.failure} | settings | {"bundles": bundles}

    def page(self) -> str:
        """Every value is escaped, so a sentence stays text."""
        templates = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        template = templates.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
        return template.render(report=self, table=self._measured(), axis=_axis, source=_data_url)

    def _measured(self) -> Table:
        return {measure: cells for measure, cells in self.table.items() if any(cells)}


def _cell_fields(cell: Cell | None) -> dict[str, Any] | None:
    if cell is None:
        return None
    difference = asdict(cell.difference) if cell.difference else None
    return asdict(cell.estimate) | {"difference": difference, "differs": cell.differs}


def _take_fields(take: Take) -> dict[str, Any]:
    named = "seed", "heard", "finish_reason", "similarity", "seconds", "work_seconds"
    return {
        "sentence": take.sentence.name,
        "text": take.sentence.text,
        **{name: getattr(take, name) for name in named},
        "words": len(take.comparison.said),
        "word_errors": take.comparison.word_errors,
        "characters": take.comparison.characters,
        "character_errors": take.comparison.character_errors,
    }


def _axis(cells: Iterable[Cell | None]) -> tuple[float, float]:
    """A chart's ends. It holds zero, so that a small difference looks small."""
    values = [v for cell in cells if cell for v in asdict(cell.estimate).values() if v is not None]
    return min(0, *values), max(0, *values) or 1


def _data_url(speech: Chunk) -> str:
    """Lossless, since a lossy codec would hide faults or add its own."""
    encoder = AudioEncoder(".flac", speech.sample_rate, None, whole=True)
    data = encoder.encode(speech.audio) + encoder.finish()
    return f"data:audio/flac;base64,{base64.b64encode(data).decode()}"
