"""Two stores never use one `--state` folder, even on a shared file system whose locks hold only
within a host."""

import pytest

from support.files import with_locks
from support.processes import MUSTER

# A sanitizer's runtime must be the first library that is loaded.
pytestmark = pytest.mark.unsanitized


def test_a_second_host_is_refused_the_state_folder_and_told_who_has_it(network, tmp_path):
    first, second = (with_locks(network.add(name), 0) for name in ("first", "second"))
    store = first.serve("--state", tmp_path / "state")
    refusal = second.run(MUSTER, "serve", "--state", tmp_path / "state", code=6).err
    assert "another store is using it" in refusal
    assert f"pid {store.pid} on first" in refusal


def test_a_state_folder_is_refused_even_if_no_flock_holds_across_hosts(host, tmp_path):
    with_locks(host, 0).serve("--state", tmp_path)
    serve = [MUSTER, "serve", "--port=0", "--bind=127.0.0.1", "--state", tmp_path]
    owner = (tmp_path / "lock").read_text()
    assert "another store is using it" in with_locks(host, 1).run(*serve, code=6).err
    assert (tmp_path / "lock").read_text() == owner
