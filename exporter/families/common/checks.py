"""Faults that would otherwise give a bundle that speaks wrongly without a sign."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from talkport.errors import CheckpointError
from talkport.exporter.stages.codec import CodecParts


def check_ids(folder: Path, ids: Mapping[str, int], rows: int) -> None:
    """An id past its table would read a row of the next one."""
    for name, value in ids.items():
        if value >= rows:
            raise CheckpointError(
                f"{folder / 'config.json'} gives {name} the id {value}, "
                f"but its table has {rows} rows."
            )


def check_codec_fits(codec: CodecParts, sampled: Sequence[int]) -> None:
    """`sampled` is the number of audio codes that the model can sample in each codebook."""
    known = [table.shape[0] for table in codec.tables]
    if len(sampled) != len(known) or any(map(int.__gt__, sampled, known)):
        raise CheckpointError(
            f"The model samples {len(sampled)} codes of {max(sampled)} values for a frame, "
            f"but the codec takes {len(known)} of {max(known)}. "
            "Use the codec that came with the model."
        )
