"""Whatever happens to an export, its destination holds the old bundle or a whole new one."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from unittest import mock

import pytest

from talkport import InputError, files
from talkport.exporter import staging
from tests.support import contents


def write_bundle(destination, label, midway=lambda: None):
    with staging.exclusive(destination), staging.staged(destination) as folder:
        (folder / f"{label}.onnx").write_text(label)
        midway()
        manifest = {"format": "talkport-bundle", "files": {f"{label}.onnx": {}}}
        (folder / "manifest.json").write_text(json.dumps(manifest))


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.fixture
def destination(tmp_path):
    write_bundle(tmp_path / "bundle", "old")
    return tmp_path / "bundle"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_new_bundle_replaces_the_old_and_keeps_the_users_files(destination, can_exchange):
    (destination / "takes").mkdir()
    (destination / "takes" / "old.onnx").write_text("mine")
    inode = (destination / "takes" / "old.onnx").stat().st_ino
    exchange = files._exchange if can_exchange else lambda *folders: False
    with mock.patch.object(files, "_exchange", exchange):
        write_bundle(destination, "new")
    assert (destination / "takes" / "old.onnx").stat().st_ino == inode
    assert set(contents(destination)) == {"manifest.json", "new.onnx", "takes/old.onnx"}
    assert list(destination.parent.iterdir()) == [destination]


def write_chat_bundle(destination, label):
    with staging.exclusive(destination), staging.staged(destination) as top:
        for folder, fields in (top, {"thinker": label}), (top / "thinker", {}):
            folder.mkdir(exist_ok=True)
            (folder / f"{label}.onnx").write_text(label)
            manifest = {"format": "talkport-bundle", "files": {f"{label}.onnx": {}}} | fields
            (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_users_files_beside_a_thinker_outlast_any_export(destination):
    def beside_thinker():
        return set(contents(destination / "thinker"))

    write_chat_bundle(destination, "first")
    write_bundle(destination, "speech")
    assert not (destination / "thinker").exists()
    write_chat_bundle(destination, "first")
    for name in "notes.txt", "first.engine":
        (destination / "thinker" / name).write_text("x")
    write_chat_bundle(destination, "second")
    assert beside_thinker() == {"notes.txt", "manifest.json", "second.onnx"}
    for _ in range(2):
        write_bundle(destination, "speech")
        assert beside_thinker() == {"notes.txt"}
    write_chat_bundle(destination, "third")
    assert beside_thinker() == {"notes.txt", "manifest.json", "third.onnx"}


def test_a_killed_export_leaves_the_old_bundle_and_the_next_clears_up(destination):
    before = contents(destination)
    killed(lambda: write_bundle(destination, "killed", midway=die))
    assert contents(destination) == before
    write_bundle(destination, "new")
    assert set(contents(destination.parent)) == {"bundle/manifest.json", "bundle/new.onnx"}


def test_the_destination_is_never_moved_away_during_the_swap(destination):
    """Looks after every call that the export makes, whichever of them might move a folder."""
    seen = set()

    def look(frame, event, argument):
        try:
            seen.add(frozenset(os.listdir(destination)))  # noqa: PTH208
        except FileNotFoundError:
            seen.add(None)

    sys.setprofile(look)
    try:
        write_bundle(destination, "new")
    finally:
        sys.setprofile(None)
    assert seen == {frozenset({"manifest.json", f"{label}.onnx"}) for label in ("old", "new")}


def test_a_bundle_left_aside_by_a_two_step_swap_is_put_back(destination):
    before = contents(destination)
    destination.rename(destination.with_name(".bundle.talkport-old"))
    with pytest.raises(ZeroDivisionError):
        write_bundle(destination, "new", midway=lambda: 1 / 0)
    assert contents(destination) == before
    assert list(destination.parent.iterdir()) == [destination]


def test_simultaneous_exports_take_turns(destination):
    inside, overlaps = [], []

    def linger():
        inside.append(1)
        time.sleep(0.1)
        overlaps.append(len(inside))
        inside.pop()

    threads = [threading.Thread(target=write_bundle, args=(destination, n, linger)) for n in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [1] * 4
    (graph,) = destination.glob("*.onnx")
    assert list(json.loads((destination / "manifest.json").read_text())["files"]) == [graph.name]


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_is_not_a_bundle_is_left_alone(tmp_path, name):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / name).write_text('{"name": "my web app"}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not a bundle"):
        write_bundle(tmp_path / "work", "new")
    with pytest.raises(InputError, match="is a file"):
        write_bundle(tmp_path / "work" / name, "new")
    assert contents(tmp_path) == before


def test_the_working_folder_is_not_pulled_from_under_the_user(destination, monkeypatch):
    monkeypatch.chdir(destination)
    with pytest.raises(InputError, match="while you are in it"):
        write_bundle(destination, "new")


def test_an_empty_folder_is_filled(tmp_path):
    (tmp_path / "empty").mkdir()
    write_bundle(tmp_path / "empty", "new")
    assert (tmp_path / "empty" / "new.onnx").exists()
