"""An export's settings. Importing this is cheap, so the commands can show their defaults."""

from dataclasses import dataclass
from pathlib import Path

from talkport.engines.manifest import Limits, Precision, PredictorForm, Target
from talkport.errors import InputError

# The first of each is the default.
PRECISIONS: dict[Target, tuple[Precision, ...]] = {
    "cpu": ("int8", "fp32", "int4"),
    "cuda": ("bf16", "fp16", "fp32"),  # its provider cannot dequantise int8 to bf16
    "tensorrt": ("bf16", "fp16", "fp32", "int8"),
}
MAX_CHUNK = 32
MAX_TOP_K = 3840  # the most that TensorRT's TopK sorts


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    target: Target = "cpu"
    precision: Precision = "int8"
    predictor: PredictorForm = "frame"
    max_batch: int = 4
    context: int = 2048
    codec: Path | None = None
    build: bool = True  # for the target "tensorrt"
    device: int | None = None  # the GPU to build for

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS[self.target]:
            raise InputError(
                f"The target {self.target} has no precision {self.precision}. "
                f"Choose from: {', '.join(PRECISIONS[self.target])}."
            )
        # This puts every row of a cache at a multiple of 256 bytes, as TensorRT needs.
        if self.target != "cpu" and self.context % 8:
            raise InputError(
                f"For a GPU the context must be a multiple of 8, such as "
                f"{self.context + -self.context % 8}, and not {self.context}."
            )
        if self.device is not None and not self.builds_engines:
            raise InputError("--device names the GPU to build engines for, but none are built.")

    @property
    def builds_engines(self) -> bool:
        return self.target == "tensorrt" and self.build

    @property
    def limits(self) -> Limits:
        return Limits(
            max_batch=self.max_batch,
            context=self.context,
            max_prefill=min(128, self.context),
            # A GPU reserves scratch for the longest chunk in every row.
            max_chunk=MAX_CHUNK if self.target == "cpu" else 8,
            max_top_k=MAX_TOP_K,
        )
