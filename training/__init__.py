"""Trains the demo voice in exporter/demo: `make demo-voice`. See docs/contributing.md."""
