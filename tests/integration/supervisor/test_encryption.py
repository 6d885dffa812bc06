"""Jupyter's transport encryption."""

from contextlib import closing

import helpers
import pytest
import zmq
from jupyter_client import KernelManager


@pytest.mark.skipif(not hasattr(KernelManager, "transport_encryption"), reason="jupyter_client is too old")
@pytest.mark.parametrize("setting", ["auto", "required"])
def test_the_kernel_answers_over_an_encrypted_connection(work, monkeypatch, setting):
    monkeypatch.setattr(helpers, "KernelManager", lambda **rest: KernelManager(transport_encryption=setting, **rest))
    with closing(helpers.Kernel(work, "kernel")) as kernel:
        kernel.ok("1")
        assert kernel.client.shell_channel.socket.mechanism == zmq.CURVE
