"""The manual is held against the code, and what it shows is run."""

import ast
import re
import shlex
import shutil
import subprocess
from dataclasses import MISSING
from typing import get_args

import preloaded
import pytest
import typer
from helpers import ENVIRONMENT, PROJECT, cell, command, write_notebook
from pydantic import TypeAdapter

from ares_kernel.cli.init import SNIPPET
from ares_kernel.cli.main import app
from ares_kernel.examiner.codec import standard_types
from ares_kernel.nbgrader.settings import Ares
from ares_kernel.policy.matching import THREAD_KINDS
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import _model_in, read_policy
from ares_kernel.supervisor.command_line import KernelOptions

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md")), PROJECT / "notebooks/course/README.md"]
COMMANDS = typer.main.get_command(app).commands


def text_of(name):
    return (PROJECT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def first_two_columns(text, heading):
    section = text.partition(f"{heading}\n")[2].partition("\n#")[0]
    return dict(re.findall(r"^\| `(.+?)` \| (.+?) \|", section, re.M))


def keys_of(model, prefix=""):
    for name, field in model.fields_by_key().items():
        key, inner = prefix + name, _model_in(field.type)
        if inner and key != "policies" and key != "trusted.allow":
            yield from keys_of(inner, f"{key}.")
        else:
            yield key, field


def test_the_policy_reference_has_the_models_keys_and_defaults():
    listed, fields = first_two_columns(text_of("reference/policy.md"), "## Keys"), dict(keys_of(Policy))
    assert listed.keys() == fields.keys()
    for key, field in fields.items():
        default = field.default if field.default_factory is MISSING else field.default_factory()
        assert (listed[key] == "required") == (default is MISSING), key
        if default is MISSING or key in ("allow.stdlib", "trusted.allow"):
            continue
        written = listed[key].strip("`")
        value = {"[]": [], "{}": {}, "[.]": ["."], "null": None}.get(written, written)
        kind = get_args(field.type)[0] if key == "grading.shared" else field.type  # its check reads another key
        assert TypeAdapter(kind).validate_python(value) == default, key
    assert all(f"`{kind}`" in text_of("reference/policy.md") for kind in THREAD_KINDS)


def test_the_index_links_to_every_page():
    linked = set(re.findall(r"\]\(([\w/-]+\.md)", text_of("index.md")))
    docs = PROJECT / "docs"
    assert linked | {"index.md"} == {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")}


def test_the_troubleshooting_page_quotes_real_messages():
    trees = (ast.parse(path.read_text()) for path in (PROJECT / "ares_kernel").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r"^\| `(.+?)` \|", text_of("how-to/troubleshooting.md"), re.M)
    assert quoted
    assert [message for message in quoted if message not in texts] == []


def test_the_settings_and_the_types_that_cross_are_listed():
    settings = first_two_columns(text_of("reference/nbgrader.md"), "## Settings of Ares")
    traits = Ares.class_own_traits(config=True)
    assert settings == {f"c.Ares.{n}": f"`{trait.default()!r}`".replace("'", '"') for n, trait in traits.items()}
    for name in KernelOptions.class_own_traits(config=True).keys() - {"connection_file"}:
        assert f"--AresKernel.{name}=" in text_of("reference/kernel.md")
    names = {kind.__name__ for kind in (*standard_types.ATOMS, *standard_types.STANDARD)}
    unlisted = {name for name in names if f"`{name}`" not in text_of("reference/examiner.md")}
    assert unlisted == {"NoneType", "PosixPath", "ellipsis", "NotImplementedType"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_policies_load_commands_parse_and_links_lead_somewhere(page, work):
    text = page.read_text()
    for policy in blocks(text, "yaml"):
        (work / "ares.yaml").write_text(policy)
        assert read_policy(work / "ares.yaml").policy.version == 1
    for line in re.findall(r"^ares (.*)", "".join(blocks(text, "(?:sh|console)")), re.M):
        name, *words = shlex.split(line, comments=True)
        assert COMMANDS[name].make_context(name, words).params is not None
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readmes_example_download_is_graded(work):
    (line,) = blocks((PROJECT / "README.md").read_text(), "console")
    shutil.copytree(PROJECT / "notebooks/lms", work / "notebooks/lms")
    said = preloaded.command(work, *shlex.split(line), status=1)
    assert "3 submissions: 2 graded, 1 timed out." in said
    assert "Stopped: the cell ran for more than" in said  # and not the block that cost nothing
    assert "from earlier runs: 1 submission" in preloaded.command(work, *shlex.split(line), status=1)
    assert (work / "ares-output/report.html").exists()


@pytest.mark.slow
def test_the_tutorial_leads_to_the_files_to_upload(work):
    shutil.copytree(PROJECT / "notebooks/lms", work / "notebooks/lms")
    prepare, *steps = blocks(text_of("tutorial.md"), "sh")
    script = "".join([prepare, "sed -i 's/timeout: 30/timeout: 2/' hw1/ares.yaml\n", *steps])
    done = subprocess.run(["bash", "-ec", script], cwd=work, env=ENVIRONMENT, text=True, capture_output=True)
    assert (done.returncode, "1 timed out" in done.stdout) == (1, True), done.stdout + done.stderr
    for name in ("hw1-release/hw1.ipynb", "ares-output/upload.csv", "ares-output/feedback.zip"):
        assert (work / name).exists()


@pytest.mark.slow
def test_the_page_for_nbgrader_leads_to_a_graded_class(work):
    script = "".join(blocks(text_of("how-to/nbgrader.md"), "sh"))
    assert SNIPPET in text_of("reference/nbgrader.md")
    done = subprocess.run(["bash", "-ec", script], cwd=work, env=ENVIRONMENT, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = (work / "course/ares-report/ps1/report.csv").read_text().splitlines()[1:]
    assert [row.split(",")[:2] for row in rows] == [['"empty"', "0.0"], ['"solved"', "3.0"]]
    assert (work / "course/feedback/solved/ps1/problem1.html").exists()


@pytest.mark.parametrize("isolated", ["false", "true"])
def test_the_callback_example_runs(work, isolated):
    text = text_of("how-to/lesson.md")
    module, student, test = blocks(text, "python")
    (work / "ares.yaml").write_text(blocks(text, "yaml")[0] + f"  isolated: {isolated}\n")
    (work / "oracle.py").write_text(module)
    peek = cell("open('questions.log')", "raises-exception")
    write_notebook(work / "lesson.ipynb", [student, cell(test, "ares-trusted"), peek])
    command(work, "ares", "seal", "lesson.ipynb")
    assert "1 violation, 0 other errors, all expected" in command(work, "ares", "run", "lesson.ipynb")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_explains_each_of_its_options(work, name):
    said = " ".join(preloaded.command(work, "ares", name, "--help").split()).replace("ares- ", "ares-")  # a line break
    assert COMMANDS[name].help.splitlines()[0] in said
    assert all(parameter.help and parameter.help in said for parameter in COMMANDS[name].params)


def test_the_example_download_passes_the_check(work):
    folder = shutil.copytree(PROJECT / "notebooks/lms", work / "lms")
    assert "0 problems" in preloaded.command(folder, "ares", "check")
