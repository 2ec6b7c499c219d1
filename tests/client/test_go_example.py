"""The Go client in examples/go, built from store.proto as docs/other-languages.md says."""

import contextlib
import shutil

import pytest

from support.external_tools import need, unpacked
from support.processes import MUSTER, ROOT, TOKEN, Host

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("go")]
PACKAGES = ["golang-go", "golang-google-grpc-dev", "golang-google-protobuf-dev"]
# Debian's gRPC would otherwise get version 1.3, which cannot read what protoc-gen-go generates.
PACKAGES += ["golang-github-golang-protobuf-1-5-dev"]
PLUGINS = ["protoc-gen-go", "protoc-gen-go-grpc"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The built example. Its libraries are Debian's, which Go finds through GOPATH."""
    need("protoc")
    tools = unpacked("go", *PACKAGES, *PLUGINS) / "usr"
    workspace = tmp_path_factory.mktemp("go")
    folder = shutil.copytree(ROOT / "examples/go", workspace / "src/example")
    plugins = [f"--plugin={tools}/bin/{name}" for name in PLUGINS]
    settings = {"GO111MODULE": "off", "GOPATH": f"{workspace}:{tools}/share/gocode"}
    settings |= {"CGO_ENABLED": 0, "GOCACHE": tools.parent / "cache"}
    with contextlib.ExitStack() as cleanup:
        host = Host(cleanup, env=settings)
        outputs = ["--go_out=.", "--go-grpc_out=."]
        host.run(
            "protoc", *plugins, *outputs, "-I", ROOT / "proto", "muster/v1/store.proto", cwd=folder
        )
        assert host.run(tools / "bin/gofmt", "-l", ROOT / "examples/go").out == ""
        host.start(tools / "bin/go", "build", cwd=folder).finish(timeout=500)
    return folder / "example"


def as_rank(user, rank):
    return user.using(MUSTER_TOKEN=TOKEN, MUSTER_JOB="go", RANK=rank, WORLD_SIZE=2)


def test_two_ranks_read_5_mib_and_meet_as_guests_and_as_members(example, user):
    for rank, process in enumerate([as_rank(user, rank).start(example) for rank in (0, 1)]):
        expected = f"rank {rank} read {5 << 20} bytes\nrank {rank} of 2 is ready in attempt 1\n"
        assert process.finish().out == expected
    assert "exited" in as_rank(user, 0).status()


def test_it_keeps_its_rank_beside_musters_own_clients_and_is_told_who_died(example, host):
    user = host.using(MUSTER_ADDR=host.serve("--silence-limit=5").address)
    go, other = as_rank(user, 0).start(example), as_rank(user, 1)
    other.run(MUSTER, "barrier", "loaded")
    member = other.scripted_client()
    member.call("join")
    as_rank(user, 0).scripted_client().begin("join").error("conflict")
    # Only its heartbeats keep it a member for this long.
    member.begin("get", key="never", timeout=10).error("timed_out")
    member.process.kill()
    assert f"pid {member.pid}) was lost" in go.finish(1).err


def test_a_wrong_token_is_reported(example, user):
    refused = as_rank(user, 0).run(example, env={"MUSTER_TOKEN": "wrong"}, code=1)
    assert "`muster token`" in refused.err
