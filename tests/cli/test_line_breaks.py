"""Commands that print one item a line never let a line break shift the lines that follow."""

import pytest

from support.processes import MUSTER


def gather(user, values, *flags):
    """`values` maps ranks to what they read from standard input."""
    command = [MUSTER, "allgather", "g", "-", "--world-size=3", *flags]
    return [user.start(*command, "--rank", rank, stdin=value) for rank, value in values.items()]


def test_allgather_prints_one_line_for_a_value_that_ends_in_a_newline(user):
    ranks = gather(user, {0: b"a\n", 1: b"\n", 2: b"c\r\n"})
    assert [rank.finish().out for rank in ranks] == ["a\n\nc\n"] * 3


@pytest.mark.parametrize("value", [b"b\nB", b"b\n\n", b"b\rB"])
def test_allgather_refuses_any_other_line_break_on_every_rank(user, value):
    for rank in gather(user, {0: b"a", 2: value}, "--group=0,2"):
        assert rank.finish(2).out == ""
        assert "rank 2 holds a line break" in rank.err
        assert "--json" in rank.err


def test_allgather_gives_exact_values_as_json(user):
    for rank in gather(user, {0: b"a\n", 1: b"b\nB", 2: b""}, "--json"):
        assert rank.finish().json == {"values": ["a\n", "b\nB", ""]}


@pytest.mark.parametrize("key", ["a\nb", "a\n"])
def test_list_refuses_a_key_with_a_line_break_and_names_json(user, key):
    user.run(MUSTER, "set", key, "v")
    refusal = user.run(MUSTER, "list", code=2)
    assert refusal.out == ""
    assert "--json" in refusal.err
    assert user.run(MUSTER, "list", "--json").json == {"keys": [key]}
