from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule.capi import lib

FILE = Path(__file__).with_name("factories.py")
FACTORIES = f"python:{FILE}"


def test_numbers_and_dicts_reach_a_function():
    x = np.array([2.0])
    assert ferrule.load(f"{FACTORIES}:scaled")(x, 3, shift=0.5) == 6.5
    assert ferrule.load(f"{FACTORIES}:from_dict")({"a": 3 * x, "b": x}) == 4
    with pytest.raises(ferrule.Error, match="missing a required argument: 'times'"):
        ferrule.load(f"{FACTORIES}:scaled")(x)


def test_a_function_cannot_change_its_input():
    x = np.ones((1, 3))
    ferrule.load(f"{FACTORIES}:function")(x)
    assert x.all()


def test_a_module_that_cannot_be_scripted_has_its_state_reset():
    net, x = ferrule.load(f"{FACTORIES}:Unscriptable"), np.ones(1)
    assert [net(x, x), net(x, x, x)] == [2, 5]
    assert lib.ferrule_model_reset_state(net._handle[0]) == 0
    assert net(x) == 1


def test_a_functions_state_is_not_pretended_to_be_saved(tmp_path):
    net = ferrule.load(f"{FACTORIES}:function")
    status = lib.ferrule_model_save_state(net._handle[0], bytes(tmp_path / "state"))
    assert status == ferrule.Status.ENGINE and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (FILE, "name it as python:"),
        (FACTORIES, "names no factory"),
        (f"{FACTORIES}:absent", 'defines no "absent"'),
        ("python:absent.module:make", "PYTHONPATH"),
        ("python:absent.py:make", "No such file"),
        ("python:os:getcwd", "gives str, which is no model"),
    ],
)
def test_a_wrong_name_says_what_to_write(name, words):
    with pytest.raises(ferrule.Error, match=words):
        ferrule.load(name)
