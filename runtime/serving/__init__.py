"""Thin layers over the scheduler, for HTTP and for Triton."""
