"""Count the launches in the CUDA graphs that the real onnxruntime-gpu records, over the stubs."""

import argparse
import itertools
import tempfile
from pathlib import Path

from talkport.engines.bundle import open_bundle
from tests.engines.gpu import stubs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of the target cuda; run `make cuda-stubs` first")
    folder = parser.parse_args().bundle
    manifest = open_bundle(folder).manifest
    for batch in sorted({1, min(32, most := manifest.limits.max_batch), most}):
        with tempfile.TemporaryDirectory() as scratch:
            events = stubs.drive(folder, [batch], Path(scratch) / "log")
        stubs.check_log(events, manifest)
        runs = itertools.groupby(events, lambda event: event.captured)
        sizes = [len(list(run)) - 1 for captured, run in runs if captured]  # less its `begin`
        # The talker and the codec are captured once for each side of their state.
        print(f"Batch {batch}: {sizes}, in the order of capture", flush=True)


if __name__ == "__main__":
    main()
