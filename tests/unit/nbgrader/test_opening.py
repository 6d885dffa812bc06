"""Which new sessions of a Jupyter Server are sent to the sandbox."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from ares_kernel.nbgrader import server_extension

SPECS = {"python3": {"spec": {"argv": []}}, "ares": {"spec": {"argv": ["ares_kernel.supervisor"]}}}


@pytest.mark.parametrize(
    ("session", "kernel"),
    [
        ({"path": "p.ipynb"}, "ares"),
        ({"path": "random-name", "name": "p.ipynb"}, "ares"),
        ({"path": "notes.ipynb"}, "python3"),
        ({"path": "p.ipynb", "type": "console"}, "python3"),
        ({"path": "p.ipynb", "kernel_id": "running"}, "python3"),
    ],
)
def test_only_a_released_notebook_is_redirected(work, session, kernel):
    async def create_session(**options):
        return options["kernel_name"]

    (work / "ares.seal").touch()
    notebook = {"nbformat": 4, "cells": [], "metadata": {"ares": {"kernel": "ares"}}}
    (work / "p.ipynb").write_text(json.dumps(notebook))
    server = SimpleNamespace(
        session_manager=SimpleNamespace(create_session=create_session),
        contents_manager=SimpleNamespace(root_dir=str(work), register_pre_save_hook=lambda hook: None),
        kernel_spec_manager=SimpleNamespace(get_all_specs=lambda: SPECS),
    )
    server_extension._load_jupyter_server_extension(server)
    options = {"type": "notebook", "kernel_name": "python3"} | session
    assert asyncio.run(server.session_manager.create_session(**options)) == kernel
