"""The model's tensors and settings, and the `config.pbtxt` that declares them.

Released repositories keep their configuration, so the backend must go on serving one that lacks a
later tensor or parameter.
"""

from dataclasses import dataclass

from talkport.engines.manifest import Manifest
from talkport.runtime.options import REMOTE_OPTIONS
from talkport.runtime.serving import MAX_QUEUE

_TYPES = {int: "INT32", float: "FP32", bool: "BOOL"}
# Each input is one value. `voice` is a name here, and the text is always whole.
INPUTS = {
    "text": "STRING",
    "voice": "STRING",
    **{
        name: _TYPES.get(option.kind, "STRING")
        for name, option in REMOTE_OPTIONS.items()
        if name != "text_timeout"
    },
} | {"seed": "UINT64"}
_OUTPUTS = {
    "audio": ("FP32", -1),
    "sample_rate": ("INT32", 1),
    "finish_reason": ("STRING", 1),
    "warnings": ("STRING", -1),
}


@dataclass(frozen=True, kw_only=True)
class Deployment:
    instances: int = 1  # for each GPU, or in all for a CPU bundle
    max_queue: int = MAX_QUEUE
    threads: int | None = None


def config_text(manifest: Manifest, deployment: Deployment) -> str:
    """It has no name, so that the model takes its folder's."""
    kind = "KIND_CPU" if manifest.target == "cpu" else "KIND_GPU"
    parameters = {"max_queue": deployment.max_queue, "threads": deployment.threads}
    lines = [
        'backend: "python"',
        "max_batch_size: 0  # each instance batches its streams itself, frame by frame",
        "model_transaction_policy { decoupled: true }",
        f"instance_group {{ kind: {kind} count: {deployment.instances} }}",
        *(
            f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'
            for name, value in parameters.items()
            if value is not None
        ),
        "",
        *(
            f'input {{ name: "{name}" data_type: TYPE_{dtype} dims: 1'
            f"{'' if name == 'text' else ' optional: true'} }}"
            for name, dtype in INPUTS.items()
        ),
        "",
        *(
            f'output {{ name: "{name}" data_type: TYPE_{dtype} dims: {size} }}'
            for name, (dtype, size) in _OUTPUTS.items()
        ),
    ]
    return "\n".join(lines) + "\n"
