"""Switches a stage that a GPU computes wrongly to its fallback graph."""

from dataclasses import replace
from typing import TypeVar

import msgspec

from talkport.engines.bundle import BaseBundle
from talkport.engines.gpu.builder import Builder
from talkport.engines.gpu.records import read_record
from talkport.errors import EngineError, StageError
from talkport.warnings import warn

SomeBundle = TypeVar("SomeBundle", bound=BaseBundle)


def fall_back(bundle: SomeBundle, failure: StageError, device: int | None) -> SomeBundle | None:
    """The bundle to open instead, or None if the stage has no fallback graph left to try."""
    stage, manifest = failure.stage, bundle.manifest
    if (graph := manifest.graphs.get(stage)) is None:  # a thinker is many graphs, with no fallback
        return None
    record = read_record(bundle, stage)
    if graph == graph.fallback or (record and record.fallback):
        return None
    warn(f"The self-check failed: {failure} Trying the {stage} without {graph.shortcut}.")
    if manifest.target == "cuda":
        graphs = manifest.graphs | {stage: graph.fallback}
        return replace(bundle, manifest=msgspec.structs.replace(manifest, graphs=graphs))
    try:
        Builder(device or 0).build_graph(bundle, stage, fallback=True)
    except OSError as error:
        raise EngineError(
            f"Cannot write the {stage}'s new engine in {bundle.folder}: {error.strerror}. "
            "Load a copy of the bundle that can be written to."
        ) from error
    return bundle
