"""Commands that --ssh refuses before it logs in anywhere."""

import pytest

from support.processes import MUSTER


@pytest.fixture
def without_ssh(host, tmp_path):
    """This machine with no `ssh` on PATH, so that a command that gets through reaches no host."""
    return host.using(PATH=tmp_path)


@pytest.mark.parametrize("command", [["run", "--no-python", "true"], ["check"]], ids=lambda c: c[0])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--ssh needs --hosts"),
        (["--hosts=-oProxyCommand=true"], "`-oProxyCommand=true` is not a host"),
        (["--hosts=-oProxyCommand@a"], "`-oProxyCommand@a` is not a HOST or USER@HOST"),
        (["--hosts=$(true)@a"], "`$(true)@a` is not a HOST or USER@HOST"),
        (["--hosts=a,b", "--nnodes=3"], "--nnodes asks for 3 nodes, but --hosts names 2 hosts"),
        (["--hosts=a,b", "--node-rank=0"], "--ssh contradicts --node-rank"),
        (["--hosts=a,b", "--master-addr=a"], "--ssh contradicts --master-addr"),
        (["--hosts=a,b", "--addr=localhost:1"], "each host would take for itself"),
        (["--hosts=a:2201,a:2202"], "`2201` after `a` looks like a port"),
        (["--hosts=a:220,A:221"], "`221` after `a` looks like a port"),
        (["--hosts=a,me@b:22"], "`22` after `me@b` looks like a port"),
        (["--hosts=a:8,a:8,b:4,::1"], "--ssh needs the program `ssh`"),
        (["--hosts=a,b"], "--ssh needs the program `ssh`"),
    ],
)
def test_a_command_that_cannot_work_is_refused(without_ssh, command, flags, message):
    refused = without_ssh.run(MUSTER, command[0], "--ssh", *flags, *command[1:], code=2)
    assert message in refused.err


@pytest.mark.parametrize("setting", ["port=2201", "ansible_port=220", "2201"])
def test_a_port_in_a_host_file_is_refused(without_ssh, tmp_path, setting):
    (hosts := tmp_path / "hosts.txt").write_text(f"a slots=22\nb slots=8 {setting}\n")
    refused = without_ssh.run(MUSTER, "check", "--ssh", "--hosts", hosts, code=2)
    assert f"`{setting}` after `b` looks like a port" in refused.err
    assert "~/.ssh/config" in refused.err


def test_several_hosts_never_run_a_job_of_one_node_each(without_ssh):
    refused = without_ssh.run(MUSTER, "run", "--ssh", "--hosts=a,b", "--nnodes=1", "x.py", code=2)
    assert "--nnodes asks for 1 node, but --hosts names 2 hosts" in refused.err
