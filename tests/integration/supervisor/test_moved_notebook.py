"""A restarted kernel follows its notebook to another folder, but only on the word of a Jupyter server."""

import os

import pytest

from ares_kernel.supervisor import command_line


@pytest.mark.parametrize("case", ["moved", "link", "no server", "another server", "grading", "no such notebook"])
def test_the_folder_and_policy_of_a_restarted_kernel(tmp_path, monkeypatch, case):
    old, new, runtime = (tmp_path / name for name in ("old", "new", "runtime"))
    for folder in (old, new, runtime):
        folder.mkdir()
        (folder / "ares.yaml").write_text("version: 1")
    (new / "p.ipynb").write_text("{}")
    (old / "link.ipynb").symlink_to(new / "p.ipynb")  # a cell might replace its own notebook with this
    notebook = {"link": old / "link.ipynb", "no such notebook": new / "Console 1"}.get(case, new / "p.ipynb")
    if case != "no server":
        (runtime / f"jpserver-{os.getpid() + (case == 'another server')}.json").touch()
    if case == "grading":
        monkeypatch.setenv("NBGRADER_EXECUTION", "autograde")
    monkeypatch.setenv("JPY_SESSION_NAME", str(notebook))
    monkeypatch.setenv("JPY_PARENT_PID", str(os.getpid()))
    monkeypatch.chdir(old)

    _options, config = command_line.read(["-f", str(runtime / "kernel.json")])

    folder = new if case == "moved" else old
    assert (config.folder, config.policy_file) == (str(folder), str(folder / "ares.yaml"))
