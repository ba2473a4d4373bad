"""Forced alignment: the likeliest way in which a CTC model's frames spell a known text."""

from collections.abc import Sequence

import numpy as np

from talkport.types import Array


def force_align(scores: Array, tokens: Sequence[int], blank: int, *, cut: bool = False) -> Array:
    """int [frames]: which of `tokens` each frame is, by its place among them, or -1 for a blank.

    `scores` are logits [frames, vocabulary]. The last tokens may be left out if the audio was
    `cut`, or has too few frames for them all.
    """
    states = np.full(2 * len(tokens) + 1, blank)  # a blank around each token
    states[1::2] = tokens
    # A path stays, moves on, or skips the blank between two different tokens.
    skip_cost = np.where(states[2:] == states[:-2], -np.inf, 0)
    best = np.full(len(states), -np.inf)
    best[0] = 0
    choices = np.full((3, len(states)), -np.inf)
    moves = np.empty((len(scores), len(states)), np.int8)
    for frame, row in enumerate(scores):
        choices[0], choices[1, 1:], choices[2, 2:] = best, best[:-1], best[:-2] + skip_cost
        moves[frame] = choices.argmax(0)
        best = choices.max(0) + row[states]
    first_end = 0 if cut or np.isinf(best[-2:]).all() else max(len(states) - 2, 0)
    state, path = first_end + int(best[first_end:].argmax()), np.empty(len(scores), int)
    for frame in reversed(range(len(scores))):
        path[frame] = state // 2 if state % 2 else -1
        state -= int(moves[frame, state])
    return path
