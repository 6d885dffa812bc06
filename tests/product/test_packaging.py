"""The package as users install it: outside the checkout, in a fresh environment, with no extra."""

import shutil
import subprocess
import sys

import pytest
from helpers import ENVIRONMENT, PROJECT, command, files, lay_out, write_notebook

pytestmark = pytest.mark.slow

CELLS = ["open('data.txt').read()", "open('new.txt', 'w')"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_is_all_that_is_needed(tmp_path, work, source):
    clone, environment = tmp_path / "clone", tmp_path / "environment"
    shutil.copytree(PROJECT / "ares_kernel", clone / "ares_kernel", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(PROJECT / name, clone)
    if source == "wheel":
        command(tmp_path, "uv", "build", "--wheel", "--python", sys.executable, "-o", "dist", clone)
        package = next(tmp_path.glob("dist/*.whl"))
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "all"]):
            subprocess.run(["git", *words], cwd=clone, check=True, capture_output=True)
        package = f"git+{clone.as_uri()}"
    command(tmp_path, "uv", "venv", "--python", sys.executable, environment)
    settings = "c.ServerApp.terminals_enabled = False\n"
    own_files = [environment / "etc/jupyter" / name for name in ("jupyter_config.py", "nbgrader_config.py")]
    for path in own_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(settings)
    command(tmp_path, "uv", "pip", "install", "--python", environment, package)
    shutil.rmtree(clone)

    def installed(program, *words, **options):
        variables = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "JUPYTER_DATA_DIR": str(tmp_path / "data")}
        return command(work, environment / "bin" / program, *words, env=ENVIRONMENT | variables, **options)

    lay_out(work, {"allow": files(".", "read")}, {"data.txt": "permitted"})
    write_notebook(work / "n.ipynb", CELLS)
    assert f"{environment}/share/jupyter/kernels/ares" in installed("jupyter-kernelspec", "list")
    extension = environment / "etc/jupyter/jupyter_server_config.d/ares-kernel.json"
    assert extension.exists() and all(path.read_text() == settings for path in own_files)
    said = installed("ipython", "--simple-prompt", input="\n".join(["%load_ext ares", *CELLS, ""]))
    assert "'permitted'" in said and "Blocked: creating new.txt" in said
    assert "2 cells ran: 1 violation, 0 other errors" in installed("ares", "run", "n.ipynb", status=1)
    installed("jupyter-execute", "--kernel_name=ares", "--allow-errors", "--inplace", "n.ipynb")
    assert "Blocked: creating new.txt" in (work / "n.ipynb").read_text() and not (work / "new.txt").exists()
    assert 'pip install ".[grading]"' in installed("ares", "grade", "ps1", status=2)
    command(tmp_path, "uv", "pip", "uninstall", "--python", environment, "ares-kernel")
    assert not extension.exists() and all(path.read_text() == settings for path in own_files)


def test_a_server_without_ares_starts_with_the_installed_config(work):
    script = """import sys
sys.modules["ares_kernel"] = None
from jupyter_server.serverapp import ServerApp
server = ServerApp()
server.initialize([], new_httpserver=False)
print("ready:", sorted(server.extension_manager.extensions))"""
    variables = {"HOME": str(work), "JUPYTER_CONFIG_PATH": str(PROJECT / "ares_kernel/data/jupyter")}
    said = command(work, "python", "-c", script, env=ENVIRONMENT | variables)
    assert "'jupyterlab'" in said.partition("ready:")[2]
