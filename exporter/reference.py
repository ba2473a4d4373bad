"""What a bundle should compute: its stages as torch modules in float32, on known codes.

Every position goes through in one pass, so each weight is read from the checkpoint once, used, and
dropped.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from talkport.exporter.families.model import Model
from talkport.exporter.layers.linear import Linear
from talkport.exporter.lowering import EXACT
from talkport.exporter.stages.codec import Codec
from talkport.exporter.stages.predictor import FramePredictor
from talkport.exporter.stages.talker import Talker
from talkport.exporter.weights import Weight
from talkport.runtime.checks.replay import Results
from talkport.runtime.generation.request import frames_of
from talkport.runtime.prompts.layout import Prompt
from talkport.types import Array


class Reference:
    """`peaks[stage][name]` is the largest value that went into or came out of each `Linear`."""

    def __init__(self, model: Model, context: int) -> None:
        self._audio = model.audio
        self._talker = Talker(model.talker, EXACT, context)
        self._predictor = model.predictor and FramePredictor(model.predictor, EXACT)
        self._codec = Codec(model.codec, context)
        rules = model.talker.rules
        self.drawable = rules.drawable(model.talker.head.shape[0] // rules.num_samples).numpy()
        self.peaks: dict[str, dict[str, float]] = {}

    @torch.no_grad()
    def run(self, prompt: Prompt, steps: Array) -> Results:
        """`steps` [steps, codebooks] holds the codes that each step drew."""
        embeds, codes = talker_inputs(prompt, steps)
        stages = {"talker": self._talker, "predictor": self._predictor, "codec": self._codec}
        hooks = [
            module.register_forward_hook(functools.partial(self._note_peak, stage, name))
            for stage, root in stages.items()
            for name, module in (root.named_modules() if root else ())
            if isinstance(module, Linear)
        ]
        hidden, talker = (
            x[0, -len(steps) :] for x in self._talker.read_all(embeds[None], codes[None])
        )
        logits = {"talker": talker.numpy()}
        if self._predictor:
            logits["predictor"] = self._predictor.read_all(hidden, torch.from_numpy(steps)).numpy()
        audio = self._codec.read_all(torch.from_numpy(frames_of(steps, self._audio)))
        for hook in hooks:
            hook.remove()
        return Results(steps, logits, audio.numpy())

    def _note_peak(
        self, stage: str, name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor
    ) -> None:
        peak = max(float(x.abs().max()) for x in (*inputs, output))
        self.peaks.setdefault(stage, {})[name] = peak


def talker_inputs(prompt: Prompt, steps: Array) -> tuple[Tensor, Tensor]:
    """The `embeds` and `codes` of every token, up to the one that samples the last step."""
    embeds = np.pad(prompt.embeds, ((0, len(steps) - 1), (0, 0)))
    fed = np.minimum(np.arange(prompt.lead + len(steps) - 1), len(prompt.trailing_text) - 1)
    embeds[-len(fed) :] += prompt.trailing_text[fed]
    return torch.from_numpy(embeds), torch.from_numpy(np.concatenate([prompt.codes, steps[:-1]]))


def text_rows(blocks: Sequence[Weight], tokens: Array) -> Array:
    """Rows of a model's text table, computing only the blocks that hold them."""
    size = blocks[0].shape[0]
    rows = np.empty((len(tokens), blocks[0].shape[1]), np.float32)
    block_of, within = np.divmod(tokens, size)
    for block in np.unique(block_of):
        rows[block_of == block] = blocks[block].read().numpy()[within[block_of == block]]
    return rows
