"""Expected values, worked out from definitions in plain NumPy."""

import numpy as np


def probabilities(logits, temperature, top_k, top_p):
    """Temperature, then top-k, then the fewest best codes that hold `top_p` of what is left."""
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp((logits[order] - logits.max()).astype(np.float64) / temperature)
    count = np.searchsorted(np.cumsum(weights) / weights.sum(), top_p) + 1
    result = np.zeros(len(logits))
    result[order[:count]] = weights[:count] / weights[:count].sum()
    return result


def late_probabilities(logits, temperature, top_k, top_p):
    """The best codes that fit in both `top_k` and `top_p` of the whole, and then temperature."""
    order = np.argsort(-logits)
    shares = probabilities(logits, 1, 0, 1)[order]
    count = max(np.sum(np.cumsum(shares) <= top_p + 1e-12), 1)
    return probabilities(logits, temperature, min(count, top_k or count), 1)
