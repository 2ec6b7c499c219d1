"""The output of `muster env` is safe for a shell to evaluate, also when the command fails."""

from support.processes import MUSTER


def test_a_script_cannot_carry_on_in_the_last_job_when_env_fails(user):
    owner = user.using(MUSTER_TOKEN=user.run(MUSTER, "token").out.strip())
    script = """
eval "$(muster env --job a)"; muster set result a
eval "$(muster env --job b)" || echo "failed, port=$MASTER_PORT"
muster set result b
"""
    shell = owner.run("sh", "-c", script, code=6)
    assert shell.out == "failed, port=\n"
    assert "an earlier `muster env`" in shell.err
    assert user.run(MUSTER, "get", "result", "--job=a").out == "a"


def test_env_is_safe_to_evaluate(user):
    name = "a b'$(false)"
    script = 'eval "$(muster env --job "$0")" && printf %s "$MUSTER_JOB"'
    assert user.run("sh", "-c", script, name).out == name
