"""A project with packages of its own, for the tests of `muster run --preload`."""

import sys
import textwrap

import pytest

from support.processes import children_shown_as, eventually

# Each module that a test installs begins with this, so that the test can count its imports.
COUNT_IMPORT = "with open({file!r}, 'a') as _file: _file.write(__name__ + '\\n')\n"


class Project:
    def __init__(self, host, folder):
        self.folder = folder / "project"
        self.packages = folder / "lib/site-packages"
        self.cache = folder / "cache"
        self.log = folder / "imports"
        self.folder.mkdir()
        self.packages.mkdir(parents=True)
        self.log.touch()
        self.host = host.using(
            PYTHONPATH=self.packages,
            XDG_CACHE_HOME=self.cache,
            PYTHON_EXEC=sys.executable,
            PYTHONDONTWRITEBYTECODE=1,
        )

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    def add_module(self, path, source):
        self.write(path, COUNT_IMPORT.format(file=str(self.log)) + textwrap.dedent(source))

    def install(self, name, source=""):
        self.add_module(self.packages / f"{name}.py", source)

    def take_imports(self):
        """Returns the modules that have been run since the last call, once for each time."""
        names = self.log.read_text().split()
        self.log.write_text("")
        return sorted(names)

    def start(self, *flags, program=("train.py",), workers=2, host=None, **options):
        host = host or self.host
        command = [host.muster, "run", "--nproc-per-node", workers, *flags, *program]
        return host.start(*command, cwd=self.folder, as_typed=True, **options)

    def run(self, *flags, code=0, **options):
        return self.start(*flags, **options).finish(code)

    @staticmethod
    def find_server(launcher):
        """Returns the pid of the launcher's fork server."""
        return eventually(lambda: children_shown_as(launcher.pid, "(fork server)"))[-1]


@pytest.fixture
def project(host, tmp_path):
    return Project(host, tmp_path)
