"""What each target and precision makes of a stage's matrices, tables and attention.

Only those three ever leave float32. Norms, rotations, the residual stream, the SwiGLU product and
sampling stay in it on every target.
"""

from dataclasses import dataclass, replace

import torch

from talkport.engines.manifest import Precision, Target


@dataclass(frozen=True)
class Blocks:
    """ONNX Runtime's own format: `bits` bits, with a scale for each `size` inputs of an output."""

    bits: int
    size: int
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Rotated:
    """8 bits with a scale an output, and a scale a token, after a rotation that evens both out."""

    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Floats:
    """A product in `dtype`. With `int8`, the weights are stored so, with a scale an output."""

    dtype: torch.dtype
    int8: bool = False


Matrix = Blocks | Rotated | Floats
FLOAT32 = Floats(torch.float32)


@dataclass(frozen=True)
class Lowering:
    matrices: Matrix = FLOAT32
    down: Matrix = FLOAT32  # the MLP's last projection
    heads: Matrix = FLOAT32
    tables: torch.dtype = torch.float32
    attention: torch.dtype = torch.float32  # also the KV cache's type
    fused: bool = False  # ONNX Runtime's operators for attention and experts, not standard ones


EXACT = Lowering()

_CPU_FP32 = Lowering(fused=True)
# A head's error lands on the logits directly, so heads get the finest blocks.
_CPU_BLOCKS = replace(
    _CPU_FP32, matrices=Blocks(8, 128), down=Blocks(8, 128), heads=Blocks(8, 32), tables=torch.half
)
# A talker also reads prompts, at which rotation is twice as fast. A predictor has no use for that:
# on one token blocks are faster, and they keep the real 0.6B's spike of 185,587 to one block.
_CPU: dict[Precision, Lowering] = {
    "fp32": _CPU_FP32,
    "int8": replace(_CPU_BLOCKS, matrices=Rotated(), down=Rotated()),
    "int4": replace(_CPU_BLOCKS, matrices=Blocks(4, 32), down=Blocks(4, 32)),
}

_BF16, _FP16 = Floats(torch.bfloat16), Floats(torch.float16)
_INT8 = Floats(torch.bfloat16, int8=True)
_GPU: dict[Precision, Lowering] = {
    "fp32": EXACT,
    "bf16": Lowering(_BF16, _BF16, _BF16, torch.bfloat16, torch.bfloat16),
    # The real 0.6B feeds its down projection 185,587 on the first frame. fp16 ends at 65,504.
    "fp16": Lowering(_FP16, FLOAT32, _FP16, torch.float16, torch.float16),
    "int8": Lowering(_INT8, _INT8, _BF16, torch.bfloat16, torch.bfloat16),
}


def talker_lowering(target: Target, precision: Precision) -> Lowering:
    return (_CPU if target == "cpu" else _GPU)[precision]


def predictor_lowering(target: Target, precision: Precision) -> Lowering:
    """A 4-bit predictor is audible, so int4 leaves it at 8 bits."""
    if target == "cpu" and precision != "fp32":
        return _CPU_BLOCKS
    return talker_lowering(target, precision)
