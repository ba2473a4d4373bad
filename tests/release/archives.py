"""Unpacks what earlier releases stored. test_released.py says what each archive holds."""

import shutil
from pathlib import Path

STORED = Path(__file__).with_name("stored")


def unpack(folder, *names):
    for name in names:
        shutil.unpack_archive(STORED / f"{name}.zip", folder)


def unpack_triton_repository(folder):
    unpack(folder, "bundle-1-voice-1", "triton-1")
    shutil.copytree(folder / "bundle", folder / "models" / "talkport" / "1" / "bundle")
    return folder / "models"
