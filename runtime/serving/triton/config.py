"""The model's tensors and settings, and the `config.pbtxt` that declares them.

Released repositories keep their configuration, so the backend must go on serving one that lacks a
later tensor or parameter.
"""

from dataclasses import dataclass

from talkport.engines.manifest import Manifest
from talkport.runtime.options import REMOTE_OPTIONS
from talkport.runtime.serving import MAX_QUEUE

_TYPES = {int: "INT32", float: "FP32", bool: "BOOL"}
# Each input is one value. `voice` is a name here, and `ref_audio` a file's contents.
INPUTS = {
    **dict.fromkeys(("text", "voice", "ref_audio", "ref_text"), "STRING"),
    **dict.fromkeys(("flush", "cancel"), "BOOL"),
    **{name: _TYPES.get(option.kind, "STRING") for name, option in REMOTE_OPTIONS.items()},
} | {"seed": "UINT64"}
LONGEST_TEXT_TIMEOUT = 300  # seconds, so that an abandoned sequence always ends
# An abandoned sequence keeps its slot until it has been idle this long. There are so many slots
# that the model's own queue decides who waits.
_SEQUENCE_BATCHING = (
    f"sequence_batching {{ max_sequence_idle_microseconds: {LONGEST_TEXT_TIMEOUT * 10**6} "
    "oldest { max_candidate_sequences: 4096 } }"
)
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
    sequences: bool = False  # Triton keeps each on one instance, and takes no request without one


def instance_kind(manifest: Manifest) -> str:
    return "KIND_CPU" if manifest.target == "cpu" else "KIND_GPU"


def config_text(manifest: Manifest, deployment: Deployment) -> str:
    """It has no name, so that the model takes its folder's."""
    parameters = {"max_queue": deployment.max_queue, "threads": deployment.threads}
    lines = [
        'backend: "python"',
        "max_batch_size: 0  # each instance batches its streams itself, frame by frame",
        "model_transaction_policy { decoupled: true }",
        f"instance_group {{ kind: {instance_kind(manifest)} count: {deployment.instances} }}",
        *([_SEQUENCE_BATCHING] if deployment.sequences else []),
        *(
            f'parameters {{ key: "{name}" value {{ string_value: "{value}" }} }}'
            for name, value in parameters.items()
            if value is not None
        ),
        "",
        *(
            f'input {{ name: "{name}" data_type: TYPE_{dtype} dims: 1 optional: true }}'
            for name, dtype in INPUTS.items()
        ),
        "",
        *(
            f'output {{ name: "{name}" data_type: TYPE_{dtype} dims: {size} }}'
            for name, (dtype, size) in _OUTPUTS.items()
        ),
    ]
    return "\n".join(lines) + "\n"
