"""Checks on arguments that several layers take."""

import math
import numbers

from talkport.errors import InputError


def check_count(name: str, value: int | None, least: int, most: float = math.inf) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and least <= value <= most):
        wanted = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}, but it must be a whole number {wanted}.")
