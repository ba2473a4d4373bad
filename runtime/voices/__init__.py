"""Cloned voices: making them, storing them, and keeping one voice through a long text."""
