"""How `ares learn` changes a policy file that a person wrote."""

import pytest
from ares2_sample import ARES2

from ares_kernel.cli.learn.command import PolicyUpdate
from ares_kernel.cli.learn.editing import edited
from ares_kernel.cli.learn.observation import Observation, Usage
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import parse_policy, read_policy

BEFORE = """\
# Statistics 101
version: 1

allow:
  imports: [numpy,  # week 1
            scipy]
  files:
    # The data
    - path: "data #1"  # from the lab
      access: read
    - {path: old, access: [read]}  # cell 9
    - {path: notes, access: [read]}  # for week 2

# Keep these tight.
limits:
  timeout: 2 min  # slow laptops
# The end
"""
AFTER = """\
# Statistics 101
version: 1

allow:
  imports: [numpy, pandas]  # week 1
  files:
    # The data
    - path: "data #1"  # from the lab
      access: read
    - {path: out, access: [create]}  # cell 2

# Keep these tight.
limits:
  timeout: 2 min  # slow laptops
  memory: 1GB
# The end
"""
FILES = [{"path": "out", "access": ["create"]}, {"path": "data #1", "access": ["read"]}]
WANTED = Policy.checked(
    {
        "version": 1,
        "allow": {"imports": ["pandas", "numpy"], "files": FILES},
        "limits": {"timeout": 120, "memory": "1GB"},
    }
)
NOTES = {("allow", "files", "out"): "cell 2", ("allow", "files", "data #1"): "cell 1"}


def edit(work, text, policy=WANTED, encoding="utf-8"):
    (work / "ares.yaml").write_bytes(text.encode(encoding))
    return edited(work / "ares.yaml", policy, NOTES)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_comments_order_and_spellings_stay(work, encoding, newline):
    assert edit(work, BEFORE.replace("\n", newline), encoding=encoding) == AFTER.replace("\n", newline)


def test_a_second_run_changes_nothing(work):
    assert edit(work, AFTER) == AFTER


@pytest.mark.parametrize(
    "text",
    [
        "version: 1  # mine\nallow:\nlimits:\n",
        "--- # mine\nversion: 1\nallow: {imports: 'numpy, scipy', files: {path: out, access: read}}\n...\n",
        "version: 1\nallow: &a\n  imports: [numpy]  # mine\ntrusted:\n  allow: *a\n",
        '{"version": 1, "allow": {"imports": ["numpy"]}}  # mine',
        "version: 1\nallow:\n    files:\n    - path: >-\n        out\n      access: [read]  # mine\n",
        "# mine\n" + ARES2,
    ],
)
def test_any_layout_gives_the_wanted_policy_and_keeps_its_comment(work, text):
    result = edit(work, text)
    policy = parse_policy(result.encode(), work).policy
    assert result.count("# mine") == 1
    assert set(policy.allow.files) == set(WANTED.allow.files) and set(policy.allow.imports) == {"numpy", "pandas"}
    assert (policy.limits, policy.trusted) == (WANTED.limits, WANTED.trusted)


def test_arguments_keep_their_order_and_stay_text(work):
    commands = [{"run": "git", "args": ["no", "1.10", "null", "# x", "-a"]}]
    wanted = Policy.checked({"version": 1, "allow": {"commands": commands}})
    text = edit(work, "version: 1\nallow:\n  commands:\n    - {run: git, args: [-a, no]}\n", wanted)
    (work / "ares.yaml").write_text(text)
    assert read_policy(work / "ares.yaml").policy == wanted


GRANTS = """\
allow:
  # For the plots
  imports: [numpy]  # week 1
  commands:
    # These only display things.
    - {run: ls, args: any}
    # - {run: git, args: any}
  # network: []
"""


@pytest.mark.parametrize(
    ("allow", "left"),
    [({}, ""), ({"imports": ["numpy"]}, "allow:\n  # For the plots\n  imports: [numpy]  # week 1\n  # network: []\n")],
)
def test_the_comments_of_a_removed_grant_go_with_it(work, allow, left):
    layout = "# Mine\nversion: 1\n{}# Keep this tight.\nlimits:\n  timeout: 5\n"
    wanted = Policy.checked({"version": 1, "allow": allow, "limits": {"timeout": 5}})
    assert edit(work, layout.format(GRANTS), wanted) == layout.format(left)


def test_settings_that_equal_the_default_stay(work):
    text = "version: 1\nlimits:\n  timeout: 30 s  # mine\ntrusted:\n  isolated: auto\n"
    wanted = Policy.checked({"version": 1, "limits": {"disk": "1GB"}})
    assert edit(work, text, wanted) == text.replace("trusted:", "  disk: 1GB\ntrusted:")


@pytest.mark.parametrize("dash", ["    - ", "        - "])
def test_indentation_and_anchors_stay(work, dash):
    grant = f"{dash}path: 'größe'\n{' ' * len(dash)}access: [read]\n"
    text = f"version: 1\nallow:\n    files: &data\n{grant}trusted:\n    allow:\n        files: *data\n"
    assert edit(work, text, parse_policy(text.encode(), work).policy) == text


def test_learning_keeps_a_written_limit_that_equals_the_default(work):
    (work / "ares.yaml").write_text("version: 1\nlimits:\n  timeout: 30\n")
    old = read_policy(work / "ares.yaml")
    seen = Observation(False, {None: Usage(peaks={"timeout": 1, "memory": 4 * 10**8, "notebook_timeout": 1})})
    update = PolicyUpdate(old.policy, old.keys, seen, [])
    text = edited(work / "ares.yaml", update.policy, {}, update.limit_keys)
    assert text == "version: 1\nlimits:\n  timeout: 30\n  notebook_timeout: 300\n  memory: 2GB\n"
