"""The public names: their signatures, docstrings and import side effects."""

import doctest
import functools
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from typing import is_protocol

import pytest

import daft_jax
from tests.helpers import FIXTURE_DIRECTORY

RELEASED_API = json.loads((FIXTURE_DIRECTORY / "release-0.3/public_api.json").read_bytes())
FLAX_PARAMETERS = {"parent", "name"}


def get_parameters(public):
    if isinstance(public, type) and (issubclass(public, Exception) or is_protocol(public)):
        return {}
    return inspect.signature(public).parameters


def get_documented_object(name):
    public = getattr(daft_jax, name)
    return public.func if isinstance(public, functools.partial) else public


@pytest.mark.parametrize("name", RELEASED_API)
def test_released_name_keeps_its_parameters(name):
    expected, parameters = RELEASED_API[name], get_parameters(pkgutil.resolve_name(name))
    positional = [key for key, value in parameters.items() if value.kind != value.KEYWORD_ONLY]
    assert positional[: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword_only"]) <= parameters.keys()


@pytest.mark.parametrize("name", daft_jax.__all__)
def test_public_docstring_describes_every_parameter(name):
    public = get_documented_object(name)
    assert public.__doc__
    owners = [*public.__mro__, public.__init__] if isinstance(public, type) else [public]
    docstrings = "\n".join(owner.__doc__ or "" for owner in owners)
    described = set(re.findall(r"^\s+\**(\w+): ", docstrings, re.MULTILINE))
    assert get_parameters(public).keys() - FLAX_PARAMETERS <= described


@pytest.mark.parametrize("name", daft_jax.__all__)
def test_public_docstring_example_passes(name):
    docstring = get_documented_object(name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    assert not doctest.DocTestRunner().run(example).failed


def test_unknown_name_raises_attribute_error():
    assert not hasattr(daft_jax, "DaftNet")


def test_import_and_tracing_leave_jax_config_unchanged():
    code = """
import sys, daft_jax
assert "jax" not in sys.modules
import jax, numpy
before = dict(jax.config.values)
from daft_jax import *
Tracker().trace(numpy.zeros((64, 64), "u1"))
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
