"""What the Python client leaves to the executable behind its bridge."""

import os
import sys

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


def test_join_needs_no_world_size_if_it_has_a_minimum(store):
    with muster.Client(store.address, "minimum") as client:
        assert client.join(world_size_min=1).world_size == 1


def test_a_join_that_is_sized_in_nodes_takes_the_stores_default_size(host):
    with muster.Client(host.serve("--world-size", 1).address, "nodes") as client:
        assert client.join(sized_in_nodes=True).world_size == 1


def test_join_takes_a_blank_variable_as_unset(store, monkeypatch):
    monkeypatch.setenv("RANK", " ")
    with muster.Client(store.address, "blank") as client:
        assert client.join(1).rank == 0


def test_a_launched_worker_joins_whatever_its_world_size_variable_holds(host):
    script = "import muster; print(muster.Client().join().rank)"
    worker = ["--no-python", "env", "WORLD_SIZE=-1", sys.executable, "-c", script]
    assert host.run(host.muster, "run", "--standalone", *worker).out == "0\n"


@pytest.mark.parametrize(
    "argument", [{"agree": {"a": None}}, {"rank_count": "1"}, {"hosts": [None]}, {"rank": 0.5}]
)
def test_join_names_an_argument_of_the_wrong_type(store, argument):
    (name,) = argument
    with (
        muster.Client(store.address, "types") as client,
        pytest.raises(muster.InvalidError, match=f"`{name}` has the wrong type"),
    ):
        client.join(1, **argument)
