"""Decides whether a bundle runs on our own ONNX Runtime operators, and says why if it cannot.

A graph defines each of them as an ONNX function too, so it runs without the library, only slower.
build_kernels.py leaves beside this file either the library or the reason that there is none.
"""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from talkport.engines.manifest import BaseManifest
from talkport.errors import EngineError, first_line
from talkport.warnings import warn

LIBRARY = Path(__file__).with_name("libtalkport_kernels.so")
_FAILURE = Path(__file__).with_name("kernels_failure.txt")
_VARIABLE = "TALKPORT_KERNELS"
_REINSTALL = (
    "With GCC or Clang at hand, install talkport again (pip: --force-reinstall --no-cache-dir)"
)

_warned: set[str] = set()


@dataclass(frozen=True)
class Kernels:
    """One of the two is None."""

    instruction_set: str | None = None
    reason: str | None = None  # why none are in use, in whole sentences

    def __str__(self) -> str:
        return self.instruction_set or f"none. {self.reason}"


def choose_kernels(manifest: BaseManifest) -> Kernels:
    if manifest.target != "cpu":
        return Kernels(reason="This bundle runs on a GPU.")
    if not manifest.kernels:
        return Kernels(reason="This bundle is older than the kernels. Export it again for speed.")
    return installed_kernels()


def installed_kernels() -> Kernels:
    if _switched_off():
        return Kernels(reason=f"{_VARIABLE} is off.")
    if not LIBRARY.exists():
        why = _FAILURE.read_text("utf-8") if _FAILURE.exists() else f"{LIBRARY} is missing"
        return Kernels(reason=f"The kernels were not built: {why}. {_REINSTALL}.")
    try:
        library = ctypes.CDLL(str(LIBRARY))
        chosen, usable = library.TalkportInstructionSet, library.TalkportInstructionSets
    except (OSError, AttributeError) as error:
        return Kernels(reason=f"The kernels do not load: {first_line(error)}. {_REINSTALL}.")
    chosen.restype = usable.restype = ctypes.c_char_p
    if (name := chosen()) is None:
        names = usable().decode().replace(",", ", ")
        raise EngineError(
            f"{_VARIABLE} is {os.environ.get(_VARIABLE)!r}, but on this processor it must be one "
            f"of: {names}, off. Unset it for the fastest."
        )
    return Kernels(name.decode())


def library_for(manifest: BaseManifest) -> Path | None:
    """What to register in the bundle's sessions. A process is told once of a slower path."""
    if (reason := choose_kernels(manifest).reason) is None:
        return LIBRARY
    if manifest.kernels and not _switched_off() and reason not in _warned:
        _warned.add(reason)
        warn(f"Running on ONNX Runtime's own operators, which is slower. {reason}")
    return None


def _switched_off() -> bool:
    return os.environ.get(_VARIABLE) == "off"
