"""Loopback stand-ins for the cloud services, which the real SDKs talk to.

Each was written from its SDK's source, and runs a sandbox in bubblewrap. It can delay, split, lose
and drop its streams, expire its sandboxes, and refuse them for a quota. Its builder runs what
--with, --setup and the project add, but takes bubblewrap's Python for the default image.
"""

import contextlib
import importlib
import os
from unittest import mock

SERVICES = ("e2b", "modal", "blaxel")


@contextlib.contextmanager
def stand_in_for(name):
    """Meanwhile this process's SDK has its address and dummy keys. Modal's keeps them for good."""
    service = importlib.import_module(f"{__name__}.{name}").Service()
    try:
        own = ("E2B_", "MODAL_", "BL_")[SERVICES.index(name)]
        with mock.patch.dict(os.environ):
            for variable in [each for each in os.environ if each.startswith(own)]:
                del os.environ[variable]
            os.environ.update(service.environment)
            yield service
    finally:
        service.stop()
