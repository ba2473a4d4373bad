"""The graphs of a bundle. Their inputs and outputs are described in docs/formats.md."""
