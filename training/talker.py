"""Teaches the talker to say the words of its prompt in order, and the predictor its other codes."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter.families.model import Model
from talkport.exporter.lowering import EXACT
from talkport.exporter.stages.predictor import FramePredictor
from talkport.exporter.stages.talker import Talker
from talkport.runtime.prompts.layout import NO_TEXT, PromptInputs
from talkport.runtime.prompts.qwen3_tts import Qwen3TTS
from talkport.runtime.text.tokenizer import Tokenizer
from training.layout import MAX_WORDS, WORDS
from training.parameters import Parameters, fit

STEPS = 5500
_ROWS = 1000  # in a batch
_PREDICTED_FRAMES = 32
_NONE = -100  # no target


@dataclass
class _Examples:
    """Makes random sentences, in every form of prompt that the runtime can give."""

    model: Model
    spans: Sequence[range]  # each word's frames

    def __post_init__(self) -> None:
        self._tokenizer = Tokenizer(json.dumps(self.model.tokenizer))
        self._family = Qwen3TTS(self.model.prompt, self._tokenizer)
        self.stop = len(self.model.codec.tables[0].read())

    def make(self, count: int) -> list[tuple[int, ...]]:
        """For each position: its token, control code, frame, next frame, word number, next word."""
        said: list[int] = []
        for _ in range(count):
            repeats = said and random.random() < 0.1
            said.append(random.choice(said) if repeats else random.randrange(len(WORDS)))
        pieces = [_spelled(WORDS[word], i == 0, i == count - 1) for i, word in enumerate(said)]
        layout = "streamed" if random.random() < 0.35 else "whole"
        inputs = PromptInputs(
            "".join(pieces), "demo", random.choice(["auto", "english"]), "", layout, None
        )
        tokens = self._family.lay_out(inputs)
        numbers = [i for i, piece in enumerate(pieces) for _ in self._tokenizer.encode(piece)]
        numbers = [*numbers, count] if layout == "whole" else []
        numbers = [_NONE] * (len(tokens.positions) - 1 - len(numbers)) + numbers
        rows = [
            (position.token, (*position.codes, -1)[0], -1, _NONE, number, _NONE)
            for position, number in zip(tokens.positions[:-1], numbers, strict=True)
        ]
        frames = [(-1, -1)] + [(f, i) for i, word in enumerate(said) for f in self.spans[word]]
        targets, following = [frame for frame, _ in frames[1:]] + [self.stop], [*said, len(WORDS)]
        for step, ((frame, i), target) in enumerate(zip(frames, targets, strict=True)):
            control = tokens.positions[-1].codes[0] if step == 0 else -1
            word = tokens.trailing_text[min(step, len(tokens.trailing_text) - 1)]
            rows.append((word, control, frame, target, i + 1, following[i + 1]))
        return rows

    def batch(self, count: int) -> Sequence[Tensor]:
        examples: list[Tensor] = []
        while sum(map(len, examples)) < _ROWS:
            examples.append(torch.tensor(self.make(count)))
        return nn.utils.rnn.pad_sequence(examples, True, _NONE).unbind(2)


def _spelled(word: str, first: bool, last: bool) -> str:
    word = word.capitalize() if random.random() < (0.7 if first else 0.1) else word
    marks = random.choice([*"...!?,", ""]) if last else random.choice([*",,,.!?"] + [""] * 40)
    return ("" if first else " ") + word + marks


def train_talker(
    parameters: Parameters, model: Model, spans: Sequence[range], codes: Tensor
) -> None:
    assert model.predictor
    examples, tensors = _Examples(model, spans), parameters.tensors
    talker, predictor = Talker(model.talker, EXACT, 256), FramePredictor(model.predictor, EXACT)
    allowed = [*range(examples.stop), talker.rules.stop]
    starts = torch.tensor([span.start for span in spans] + [examples.stop])
    # Two throw-away heads show it the way: which word this is, and which comes next.
    width, halfway = model.talker.decoder.width, []
    guides = {
        "number": torch.zeros(MAX_WORDS + 3, width),
        "next": torch.zeros(len(WORDS) + 1, width),
    }
    guides = {f"{name}.lm_head": weight.requires_grad_() for name, weight in guides.items()}
    talker.decoder.layers[1].register_forward_hook(lambda *call: halfway.append(call[2]))

    def text_table() -> Tensor:
        x = tensors["talker.model.text_embedding.weight"]
        for i, activation in (1, F.silu), (2, nn.Identity()):
            layer = f"talker.text_projection.linear_fc{i}"
            x = activation(F.linear(x, tensors[f"{layer}.weight"], tensors[f"{layer}.bias"]))
        return F.pad(x, (0, 0, 0, 1))  # the row of NO_TEXT

    def entropy(logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, -2), targets.flatten().long())

    def losses() -> Iterator[Tensor]:
        for step in range(STEPS):
            longest = min(3 + 40 * step // STEPS, MAX_WORDS + 1)
            count = max(random.randint(1, longest), random.randint(1, longest))
            tokens, controls, frames, targets, numbers, following = examples.batch(count)
            fed = torch.where(frames[..., None] >= 0, codes[frames.clamp(min=0)], -1)
            fed[..., 0] = fed[..., 0].maximum(controls)
            x = text_table()[tokens.clamp(min=NO_TEXT)] + talker.tables(fed).sum(2)
            hidden = talker.decoder(x, talker.decoder.attender.growing(x, {}))
            spoken = targets >= 0
            logits = hidden[spoken] @ model.talker.head.read()[allowed].T
            wanted = targets[spoken]
            turning = torch.isin(wanted, starts)
            picked = torch.randperm(len(wanted))[:_PREDICTED_FRAMES]
            whole = codes[wanted[picked].clamp(max=examples.stop - 1)]
            yield (
                entropy(logits, wanted)
                + entropy(predictor.read_all(hidden[spoken][picked].detach(), whole), whole[:, 1:])
                + 0.5 * entropy(logits[turning], wanted[turning])
                + 0.5
                * entropy(F.rms_norm(halfway.pop(), [width]) @ guides["number.lm_head"].T, numbers)
                + 0.5 * entropy(hidden @ guides["next.lm_head"].T, following)
            )

    fit(tensors | guides, losses(), STEPS, lambda name: 4e-3)
