"""Mixes a recording's channels into one."""

import numpy as np

from talkport.types import Array

_OPPOSED = -0.5  # the correlation below which a channel counts as inverted


def to_mono(audio: Array) -> Array:
    """The mean of [samples, channels]. One that is wired the wrong way round is turned first."""
    if len(audio) > 1 and audio.shape[1] > 1:
        with np.errstate(invalid="ignore", over="ignore"):  # damaged samples are refused later
            centred = audio - audio.mean(0)
            norms = np.linalg.norm(centred, axis=0)
            opposed = centred[:, norms.argmax()] @ centred < _OPPOSED * norms * norms.max()
        if opposed.any():  # the first keeps its sign, so that a recording's stretches agree
            audio = np.where(opposed == opposed[0], audio, -audio)
    return np.asarray(audio.mean(1, dtype=np.float32))
