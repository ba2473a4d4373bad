"""Runs a bundle. docs/architecture.md follows one request through these modules."""
