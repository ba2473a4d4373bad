"""The ranges of fields that several families' configs have."""

from typing import Annotated

from msgspec import Meta

Codebooks = Annotated[int, Meta(ge=2)]
Positive = Annotated[float, Meta(gt=0)]
Temperature = Annotated[float, Meta(ge=0)]
TopP = Annotated[float, Meta(gt=0, le=1)]
