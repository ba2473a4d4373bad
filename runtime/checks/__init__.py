"""Runs a bundle on known input and compares the results, for `verify` and the GPU self-check."""
