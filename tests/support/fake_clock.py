"""A clock that a test moves, by libfaketime. A test that uses it must be marked `unsanitized`."""

import glob

import pytest


class FakeClock:
    """Processes that are started with the variables in `env` read this clock."""

    def __init__(self, folder):
        libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        if not libraries:
            pytest.skip("needs faketime")
        self._file = folder / "offset"
        self.set_offset("+0")
        self.env = {
            "LD_PRELOAD": libraries[0],
            "FAKETIME_TIMESTAMP_FILE": self._file,
            "FAKETIME_NO_CACHE": 1,
        }

    def set_offset(self, offset):
        """Moves the clock, for example to "+2h". The file is replaced in one step, so that no
        process reads an empty one."""
        new = self._file.with_suffix(".new")
        new.write_text(offset)
        new.replace(self._file)
