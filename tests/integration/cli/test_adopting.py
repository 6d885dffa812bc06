"""A course with several assignments comes to Ares."""

from helpers import cell, write_notebook
from preloaded import command

from ares_kernel.cli.init import SNIPPET
from ares_kernel.policy.reading import read_policy

SHARED = """\
# For the whole course
version: 1
allow:
  imports: [scipy]
  stdlib: [math]
limits:
  timeout: 2 min  # slow laptops
  output: 1B
trusted:
  isolated: true
policies:
  spare: {allow: {imports: [numpy]}}
"""


def test_each_assignment_gets_its_own_policy_and_no_students_work_runs(work):
    (work / "nbgrader_config.py").write_text(f"c = get_config()\nc.Execute.timeout = 77\n{SNIPPET}")
    (work / "ares.yaml").write_text(SHARED)
    set_up = cell("try:\n    import jinja2.ext, math, not_installed\nexcept ImportError: pass", "ares-trusted")
    write_notebook(work / "source/ps1/a.ipynb", [set_up, "import json; print('hello')"])
    write_notebook(work / "source/ps1/b.ipynb", ["# Do not edit this cell\nopen('rain.csv').read()"])
    write_notebook(work / "source/ps2/a.ipynb", ["import msgpack"])
    (work / "source/ps1/rain.csv").touch()
    for name in ("submitted/s1/ps1", "release/ps1", "source/ps1/.ipynb_checkpoints"):
        write_notebook(work / name / "a.ipynb", [f"open({str(work / 'ran')!r}, 'w')"])

    said = command(work, "ares", "learn", ".")
    assert "3 notebooks" in said and "Removed from allow.imports: scipy" in said and "Raised limits.output" in said
    assert "submitted/" in command(work, "ares", "learn", "submitted/s1/ps1/a.ipynb", status=2)
    assert not (work / "ran").exists() and (work / "ares.yaml").read_text() == SHARED
    first, second = (read_policy(work / "source" / name / "ares.yaml").policy for name in ("ps1", "ps2"))
    assert (first.allow.imports, second.allow.imports) == (("jinja2",), ("msgpack",))
    assert (first.allow.stdlib, second.allow.stdlib) == (("math", "json"), ("math",))
    assert first.trusted.isolated and first.policies["spare"].allow.imports == ("numpy",)
    text = (work / "source/ps1/ares.yaml").read_text()
    for words in ("# For the whole course", "2 min  # slow laptops", "rain.csv, access: [read]}  # b.ipynb, cell 1"):
        assert words in text

    write_notebook(work / "source/header.ipynb", ["NAME = ''"])
    said = command(work, "ares", "check")
    assert f"Sources: {work / 'source'}\n" not in said and f"Sources: {work / 'source/ps1'}\n" in said
    assert "(77 s) has no effect" in said and "ps1 has 120 s" in said
    assert "b.ipynb, Cell 1: this cell is not locked" in said

    assert "--force" in command(work, "ares", "learn", "source", status=2)
    said = command(work, "ares", "learn", "source/ps1/b.ipynb", "source/ps2", "-o", "ares.yaml", "--force")
    both = read_policy(work / "ares.yaml").policy.allow
    assert (both.imports, both.files[0].path) == (("msgpack",), "rain.csv")
    assert "ares.yaml does not apply to the notebooks in source/ps2" in said
