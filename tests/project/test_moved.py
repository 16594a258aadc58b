"""Programs that were written against the released paths."""

import pickle
import subprocess
import sys
from importlib import import_module

import pytest

import minirl
from minirl.moved import MOVED
from tests.shared import ROOT, SHARED, needs_shared


def find(path):
    module, _, name = path.partition(":")
    return getattr(import_module(module), name) if name else import_module(module)


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_gives_the_same_object_as_the_new_one(old):
    assert find(old) is find(MOVED[old])


def test_importing_the_old_module_leaves_the_function_of_its_name():
    from minirl.preflight import plan_training, preflight

    assert minirl.preflight is preflight and plan_training.__module__ == "minirl.planning"


def test_what_was_pickled_under_an_old_path_loads():
    assert pickle.loads(b"cmedical.replies\nEdit\n.").__module__ == "medical.moves.replies"


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        from minirl.buffer import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("medical.nothing")


@needs_shared
def test_all_that_each_release_offered_is_still_there():
    check = [sys.executable, SHARED / "released" / "check.py"]
    assert subprocess.run(check, cwd=ROOT, capture_output=True, text=True).stdout == "0 breaks\n"
