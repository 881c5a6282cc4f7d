"""One fork server for all the tests of a process, so that torch is imported once."""

import atexit
from unittest import mock

from tune.runtime.process.launcher import ForkServer


class _SharedServer(ForkServer):
    def close(self):
        """It lasts until the tests end."""


SHARED_SERVER = _SharedServer()
atexit.register(ForkServer.close, SHARED_SERVER)


def sharing(module):
    """Within the block, `module` uses the shared server where it would start its own."""
    return mock.patch(f"{module}.ForkServer", lambda: SHARED_SERVER)
