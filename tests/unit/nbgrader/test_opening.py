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
    (work / "ares.seal").touch()
    notebook = {"nbformat": 4, "cells": [], "metadata": {"ares": {"kernel": "ares"}}}
    (work / "p.ipynb").write_text(json.dumps(notebook))
    assert kernel_of(work, session) == kernel


@pytest.mark.parametrize("step", ["submitted", "autograded"])
@pytest.mark.parametrize(("language", "kernel"), [("python", "ares"), ("R", "python3")])
def test_the_source_decides_the_kernel_of_a_submission(work, step, language, kernel):
    for folder, claimed in [("source/ps1", language), (f"{step}/ann/ps1", "R")]:
        (work / folder).mkdir(parents=True)
        notebook = {"nbformat": 4, "cells": [], "metadata": {"kernelspec": {"language": claimed}}}
        (work / folder / "p.ipynb").write_text(json.dumps(notebook))
        (work / folder / "nbgrader_config.py").touch()
    (work / "nbgrader_config.py").touch()
    assert kernel_of(work, {"path": f"{step}/ann/ps1/p.ipynb"}) == kernel
    assert kernel_of(work, {"path": "source/ps1/p.ipynb"}) == "python3"


@pytest.fixture(autouse=True)
def stock_validator(monkeypatch):
    monkeypatch.setattr(server_extension, "sandbox_validate", lambda: None)


def kernel_of(work, session):
    async def create_session(**options):
        return options["kernel_name"]

    server = SimpleNamespace(
        session_manager=SimpleNamespace(create_session=create_session),
        contents_manager=SimpleNamespace(root_dir=str(work), register_pre_save_hook=lambda hook: None),
        io_loop=SimpleNamespace(add_callback=lambda callback: callback()),
        kernel_spec_manager=SimpleNamespace(get_all_specs=lambda: SPECS),
    )
    server_extension._load_jupyter_server_extension(server)
    options = {"type": "notebook", "kernel_name": "python3"} | session
    return asyncio.run(server.session_manager.create_session(**options))
