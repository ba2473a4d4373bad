"""An export's settings. Importing this is cheap, so the commands can show their defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from talkport.engines.gpu.profiles import plan_limits
from talkport.engines.manifest import GpuLimits, Limits, Precision, PredictorForm, Target
from talkport.errors import InputError

# The first of each is the default.
PRECISIONS: dict[Target, tuple[Precision, ...]] = {
    "cpu": ("int8", "fp32", "int6", "int4"),
    "cuda": ("bf16", "fp16", "fp32"),  # its provider cannot dequantise int8 to bf16
    "tensorrt": ("bf16", "fp16", "fp32", "int8", "int4", "fp8"),
}
LOW_BITS = "int6", "int4"
DEFAULT_BATCHES: dict[Target, int] = {"cpu": 4, "cuda": 32, "tensorrt": 32}
DEFAULT_CONTEXT = 2048
# A conversation with its media is long, and a thinker's weights leave a GPU little room for rows.
THINKER_CONTEXT, THINKER_BATCH = 8192, 8
MAX_BATCH = 256
MAX_CHUNK = 32
MAX_TOP_K = 3840  # the most that TensorRT's TopK sorts
PAGE_SLOTS = 32  # a request wastes half a page


def pages_for(slots: int) -> int:
    return -(-slots // PAGE_SLOTS)


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    target: Target = "cpu"
    precision: Precision = "int8"
    predictor: PredictorForm = "frame"
    max_batch: int | None = None  # by default, what suits the target
    context: int | None = None  # by default, what suits the model
    # For Qwen3-Omni: the whole model, and not only its speech. By default, if it has no speech.
    thinker: bool | None = None
    codec: Path | None = None
    lora: Path | None = None  # a PEFT adapter's folder
    calibrate: bool = True  # for int6 and int4. Without it they are as fast, and less exact.
    build: bool = True  # for the target "tensorrt"
    device: int | str | None = None  # the GPU to build for: its number, or a name such as "sm_89"

    @classmethod
    def with_defaults(
        cls, *, target: Target, precision: Precision | None, thinker: bool, **options: Any
    ) -> Self:
        """As users give them: no precision is the target's own, and no thinker leaves it open."""
        precision = precision or PRECISIONS.get(target, ("int8",))[0]
        return cls(target=target, precision=precision, thinker=thinker or None, **options)

    def __post_init__(self) -> None:
        if self.target not in PRECISIONS:
            raise InputError(
                f"Unknown target {self.target!r}. Choose from: {', '.join(PRECISIONS)}."
            )
        if self.precision not in PRECISIONS[self.target]:
            raise InputError(
                f"The target {self.target} has no precision {self.precision}. "
                f"Choose from: {', '.join(PRECISIONS[self.target])}."
            )
        if self.device is not None and not self.builds_engines:
            raise InputError("--device names the GPU to build engines for, but none are built.")

    @property
    def builds_engines(self) -> bool:
        return self.target == "tensorrt" and self.build

    @property
    def calibrates(self) -> bool:
        return self.calibrate and self.precision in LOW_BITS

    @property
    def limits(self) -> Limits:
        rows = min(DEFAULT_BATCHES[self.target], THINKER_BATCH if self.thinker else MAX_BATCH)
        context = self.context or (THINKER_CONTEXT if self.thinker else DEFAULT_CONTEXT)
        return Limits(
            max_batch=self.max_batch or rows,
            context=context,
            max_prefill=min(128, context),
            # A GPU reserves scratch for the longest chunk in every row.
            max_chunk=MAX_CHUNK if self.target == "cpu" else 8,
            max_top_k=MAX_TOP_K,
        )

    @property
    def gpu_limits(self) -> GpuLimits | None:
        return None if self.target == "cpu" else plan_limits(self.limits, PAGE_SLOTS)
