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


def check_codec_fits(codec: CodecParts, drawn: Sequence[int]) -> None:
    """`drawn` is the number of audio codes that the model can draw in each codebook."""
    known = [table.shape[0] for table in codec.tables]
    if len(drawn) != len(known) or any(map(int.__gt__, drawn, known)):
        raise CheckpointError(
            f"The model draws {len(drawn)} codes of {max(drawn)} values for a frame, but the codec "
            f"takes {len(known)} of {max(known)}. Use the codec that came with the model."
        )
