"""What the Python client leaves to the executable behind its bridge."""

import os

import muster
import pytest
from muster import _bridge
from muster._version import VERSION

from support.processes import ROOT


def test_the_package_knows_the_projects_version():
    assert (ROOT / "VERSION").read_text().strip() == VERSION


@pytest.mark.parametrize(
    ("greeting", "found"), [('{"version": "9.9.9"}', "version 9.9.9"), ("{}", "an older version")]
)
def test_an_executable_of_another_version_is_refused(greeting, found, monkeypatch, tmp_path):
    executable = tmp_path / "muster"
    executable.write_text(f"#!/bin/sh\nread -r settings\necho '{greeting}' >&0\n")
    executable.chmod(0o755)
    monkeypatch.setattr(_bridge, "find_executable", lambda: os.fspath(executable))
    with pytest.raises(muster.MusterError, match=f"is version {VERSION}, but .* is {found}"):
        muster.Client()


def test_join_reads_variables_that_were_set_after_the_client_was_made(store, monkeypatch):
    with muster.Client(store.address, "late") as client:
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "2")
        with pytest.raises(muster.MusterError, match="rank 2"):
            client.join(timeout=60)
        monkeypatch.setenv("WORLD_SIZE", "1")
        monkeypatch.setenv("RANK", "0")
        assert client.join().world_size == 1


@pytest.mark.parametrize(
    "arguments",
    [{"world_size": 0}, {"world_size": 1.5}, {"world_size": 2**32 + 1}, {"hosts": [7]}],
)
def test_join_refuses_a_bad_argument_instead_of_converting_it(store, arguments):
    with muster.Client(store.address, "bad") as client, pytest.raises(muster.InvalidError):
        client.join(**({"world_size": 1} | arguments), timeout=60)
