"""A `model.py` whose speeches do not open until the model's folder has a file named `go`."""

import time
from pathlib import Path

from talkport.runtime.serving.triton import backend


class TritonPythonModel(backend.TritonPythonModel):
    def initialize(self, args):
        super().initialize(args)
        open_at_once = self._tts.open

        def open_later(text, **options):
            while not Path(args["model_repository"], "go").exists():
                time.sleep(0.02)
            return open_at_once(text, **options)

        self._tts.open = open_later
