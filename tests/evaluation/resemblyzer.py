"""Resemblyzer's trained speaker model, saved as a folder that transformers can load.

The hub's own speaker models cannot be had in CI, and this one comes with a package.
"""

import numpy as np
import torch
import transformers
from transformers import audio_utils

from tests.support import ROOT

RATE, WINDOW, HOP, MELS, WIDTH = 16000, 400, 160, 40, 256
PARTIAL = 160  # frames of each stretch that it embeds
LEVEL = 10 ** (-30 / 20)


class Config(transformers.PreTrainedConfig):
    model_type = "resemblyzer"


class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.lstm = torch.nn.LSTM(MELS, WIDTH, 3, batch_first=True)
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.post_init()

    def forward(self, input_values):
        audio = input_values[0].numpy()
        filters = audio_utils.mel_filter_bank(
            WINDOW // 2 + 1, MELS, 0, RATE / 2, RATE, norm="slaney", mel_scale="slaney"
        )
        audio, window = audio * LEVEL / audio.std(), audio_utils.window_function(WINDOW)
        mels = audio_utils.spectrogram(audio, window, WINDOW, HOP, power=2, mel_filters=filters)
        frames = torch.from_numpy(mels.T.astype(np.float32))
        partials = frames.unfold(0, min(PARTIAL, len(frames)), PARTIAL // 2).transpose(1, 2)
        _, (hidden, _) = self.lstm(partials)
        embeddings = torch.nn.functional.normalize(self.linear(hidden[-1]).relu())
        return {"embeddings": embeddings.mean(0, keepdim=True)}


def save(folder):
    transformers.AutoConfig.register(Config.model_type, Config, exist_ok=True)
    transformers.AutoModelForAudioXVector.register(Config, Model, exist_ok=True)
    stored = torch.load(ROOT / "build/resemblyzer/resemblyzer/pretrained.pt", map_location="cpu")
    model = Model(Config())
    model.load_state_dict({name: stored["model_state"][name] for name in model.state_dict()})
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return folder
