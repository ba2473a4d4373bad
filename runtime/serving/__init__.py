"""Thin layers over the scheduler, for HTTP and for Triton."""

MAX_QUEUE = 32  # by default: a client is better refused than kept waiting for long
