"""Names, addresses and paths that come with a carriage return or a space around them."""

import pytest

from support.access import token_of
from support.processes import MUSTER, TOKEN, start_python


@pytest.mark.parametrize("name", ["llama\r", " llama ", "llama\r\n"])
def test_a_jobs_name_is_the_same_with_white_space_around_it(user, name):
    user.run(MUSTER, "set", "k", "v", "--job=llama")
    get = [MUSTER, "get", "k", "--timeout=0"]
    assert user.run(*get, "--job", name).out == "v"
    assert user.run(*get, env={"MUSTER_JOB": name}).out == "v"
    assert token_of(user, "--job", name) == token_of(user, "--job=llama")
    source = f"print(muster.Client(job={name!r}).get('k', 0), muster.Client().get('k', 0))"
    assert start_python(user, source, env={"MUSTER_JOB": name}).finish().out == "b'v' b'v'\n"


def test_a_name_of_only_white_space_is_not_taken_for_the_default_job(user):
    assert "the name is empty" in user.run(MUSTER, "list", "--job", " ", code=2).err
    assert "only white space" in start_python(user, "muster.Client(job=' ')").finish(1).err


@pytest.mark.parametrize("end", ["--json", "--json --timeout 9", "--json --token-file t"])
def test_a_script_with_crlf_may_end_a_line_with_any_flag(user, tmp_path, end):
    (tmp_path / "t").write_text(TOKEN)
    (tmp_path / "script").write_bytes(f"muster add n 1 {end}\r\n".encode())
    assert user.run("bash", "script", cwd=tmp_path).json == {"value": 1}


def test_a_command_that_crlf_cuts_short_is_refused(user, tmp_path):
    (tmp_path / "script").write_bytes(b"muster set k \\\r\n")
    assert "CRLF" in user.run("bash", "script", cwd=tmp_path, code=2).err


def test_a_carriage_return_in_data_is_kept_and_named(user):
    assert "CRLF" in user.run(MUSTER, "set", "k", "v\r").err
    assert user.run(MUSTER, "get", "k").out == "v\r"
    assert "CRLF" in user.run(MUSTER, "set", "k", "w", "--if-equal", "v\r").err
    assert "CRLF" in user.run(MUSTER, "wait", "k\r", "--timeout=0", code=3).err
