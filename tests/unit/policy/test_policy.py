import json
import pickle
from dataclasses import replace

import jsonschema
import pytest
import yaml
from ares2_sample import ARES2

from ares_kernel.policy.discovery import find_policy
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.matching import ResolvedRules
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import read_policy
from ares_kernel.policy.schema import schema_text
from ares_kernel.policy.writing import as_yaml
from ares_kernel.util.errors import SetupError

CLEAN = """version: 1
allow:
  files:
    - {path: my data/é, access: [read]}
  network:
    - {host: localhost, port: 80, access: [connect]}
  imports: [numpy]
limits: {memory: 2GB}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "ares.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_policy(tmp_path / "ares.yaml")

    return read


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        CLEAN.replace("80", '"80"'),
        CLEAN.replace("2GB", "2 GB"),
        CLEAN.replace("2GB", "2000mb"),
        CLEAN.replace("[numpy]", "numpy").replace("[read]", "read"),
        CLEAN.replace("data/", "data\\"),
        CLEAN.replace("localhost", "LocalHost"),
        CLEAN + "trusted:\n",
    ],
)
def test_a_policy_as_people_save_it_reads_like_a_clean_one(read, typed):
    assert read(typed).policy == read(CLEAN).policy


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1: the file is empty"),
        ("allow: {}", "version is missing"),
        ("version: 2", "version 2 is unknown"),
        ("version: 1\nalow: {}", "line 2: unknown key 'alow'; did you mean 'allow'"),
        ("version: 1\nimports: [a]", "belongs under allow"),
        ("version: 1\nprivate: [a]", "belongs under grading"),
        ("version: 1\npolicies: {allow: {imports: [a]}}", "belongs under allow"),
        ("version: 1\npolicies: [slow]", "policies needs keys (names)"),
        ("version: 1\nallow: {files: [{path: a, access: []}]}", "access is empty; list at least one"),
        ("version: 1\nallow: {imports: {numpy: true}}", "should be a list"),
        ("version: 1\nallow: {files: [{path: [a, b], access: read}]}", "should be one name"),
        ("version: 1\nallow: {}\nallow: {}", "line 3: duplicate key"),
        ("version: 1\nallow:\n\timports: [a]", "line 3: there is a tab"),
        ("version: 1\nallow:\xa0\n  imports: [a]", "line 2: there is a no-break space"),
        ("version: 1\ndeny: {}", "no deny rules"),
        ("version: 1\n'@BlacklistPath': x", "grant less"),
        ("version: 1\nWhitelistPath: x", "allow.files"),
        ("version: 1\nallow: {imports: [*]}", 'write "*" in quotes'),
        ("version: 1\nallow: {imports: [scikit-learn]}", "like sklearn"),
        ("version: 1\nallow:\n  network: [{host: a, port: 70000, access: [connect]}]", "line 3"),
        ("version: 1\nlimits: {memory: 512}", "has no unit"),
        ("version: 1\nlimits: {timeout: -1}", "limits.timeout"),
        ("version: 1\nsources: [..]", "leaves the notebook's folder"),
        ("version: 1\n# é".encode("latin-1"), "not UTF-8"),
        ("version: 1\n#" + "x" * 100_000, "larger than the limit"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "including aliases"),
        (ARES2.replace("readAllFiles: true,", "readAllFile: true,"), "line 7: unknown key 'readAllFile'"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_file_and_cause(read, text, words):
    with pytest.raises(SetupError, match=r"ares\.yaml") as caught:
        read(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(("allow", "is_free"), [("{}", True), ("{files: [], threads: []}", False)])
def test_an_empty_list_takes_the_default_rights_from_trusted_code(read, tmp_path, allow, is_free):
    trusted = f"trusted: {{allow: {allow}}}"
    policy = read(f"version: 1\nallow: {{}}\n{trusted}\npolicies: {{slow: {{{trusted}}}}}").policy
    for copy in (policy, pickle.loads(pickle.dumps(policy)), Policy.checked(policy.tree(with_defaults=False))):
        for part in (copy, copy.policies["slow"]):
            rights = ResolvedRules.resolve(part, str(tmp_path), str(tmp_path)).trusted
            assert rights.may_file(str(tmp_path / "key.txt"), "read") == is_free
            assert rights.free_threads == is_free


@pytest.mark.parametrize("key", ["files", "threads"])
def test_an_empty_list_differs_from_an_omitted_key_and_survives_replace(read, tmp_path, key):
    def rights(policy):
        return ResolvedRules.resolve(policy, str(tmp_path), str(tmp_path)).trusted

    omitted = read("version: 1").policy
    empty = read(f"version: 1\ntrusted: {{allow: {{{key}: []}}}}").policy
    copy = replace(empty, trusted=replace(empty.trusted, grants=replace(empty.trusted.grants)))
    assert copy == empty != omitted
    assert rights(copy) == rights(empty) != rights(omitted)
    for policy in (omitted, empty):
        assert Policy.checked(policy.tree()) == read(as_yaml(policy)).policy == policy


@pytest.mark.parametrize("name", LIMITS)
def test_each_limit_is_written_in_a_unit_that_reads_back(read, name):
    policy = Policy.checked({"version": 1, "limits": {name: LIMITS[name].least_learned}})
    assert read(as_yaml(policy)).policy == policy


def test_words_that_yaml_takes_for_other_types_stay_words(read):
    allow = read("version: 1\nallow: {imports: [no, on], commands: [{run: true, args: [1.10, yes]}]}").policy.allow
    assert (allow.imports, allow.commands[0].run, allow.commands[0].args) == (("no", "on"), "true", ("1.10", "yes"))


def test_sizes_are_decimal_unless_they_say_otherwise(read):
    limits = read("version: 1\nlimits: {memory: 512MiB, disk: 1.5MB}").policy.limits
    assert (limits.memory, limits.disk, limits.timeout) == (512 * 2**20, 1_500_000, 30)


@pytest.mark.parametrize("text", [CLEAN, ARES2])
def test_a_written_policy_reads_back_the_same(read, text):
    policy = read(text).policy
    assert read(as_yaml(policy)).policy == policy


def test_an_ares_2_policy_loads_and_its_java_entries_grant_nothing(read, tmp_path):
    (tmp_path / "helpers.py").touch()
    found = read(ARES2)
    assert yaml.safe_load(as_yaml(found.policy)) == {
        "version": 1,
        "allow": {
            "files": [{"path": "data", "access": ["read"]}],
            "network": [{"host": "localhost", "port": 80, "access": ["connect", "receive"]}],
            "commands": [{"run": "whoami", "args": []}, {"run": "ls", "args": "any"}],
            "threads": [{"class": "threading.Timer", "count": 1}],
            "imports": ["numpy"],
        },
        "limits": {"timeout": 1.5},
        "trusted": {"modules": ["helpers"]},
    }
    for name in ("java.lang.Thread", "java.util", "org.example.Test", "${java.home}", "main class"):
        assert any(name in note for note in found.notes)


def test_the_nearest_policy_wins_up_to_the_projects_root(tmp_path, monkeypatch):
    deep = tmp_path / "project/a/b"
    deep.mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "project"):
        (folder / "ares.yaml").touch()
    assert find_policy(deep) is None
    (tmp_path / "project/pyproject.toml").touch()
    assert find_policy(deep) == tmp_path / "project/ares.yaml"
    (deep / "ares.yml").touch()
    assert find_policy(deep) == deep / "ares.yml"
    (deep / "ares.yaml").touch()
    with pytest.raises(SetupError, match="both"):
        find_policy(deep)
    monkeypatch.setenv("ARES_POLICY", str(tmp_path / "ares.yaml"))
    assert find_policy(deep) == tmp_path / "ares.yaml"
    assert find_policy(deep, deep / "ares.yml") == deep / "ares.yml"


def test_the_shipped_schema_is_the_models_own():
    schema = json.loads((PACKAGE / "data/ares.schema.json").read_text())
    assert schema == json.loads(schema_text())
    for text in (CLEAN, CLEAN.replace("[numpy]", "numpy"), (PACKAGE / "data/starter.yaml").read_text()):
        jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "alow": {}}, schema)
