import shlex
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ares_kernel.guard.commands.shell_line import simple_command
from ares_kernel.policy.matching import Rights, arguments_match, covers, covers_name, resolve_path
from ares_kernel.policy.model import Allow

parts = st.lists(st.sampled_from(["usr", "usr2", "us", "a b", "é"]), max_size=4)
words = st.lists(st.text("ab *;$'\"\\\n|", max_size=4), max_size=3)
ports = st.sampled_from([0, 80, 8000])


@given(parts, parts)
def test_a_path_is_covered_by_whole_components(root, path):
    root, path = PurePosixPath("/", *root), PurePosixPath("/", *path)
    assert covers(str(root), str(path)) == path.is_relative_to(root)


@given(parts.filter(bool), parts.filter(bool))
def test_a_name_covers_its_submodules_only(granted, name):
    assert covers_name([".".join(granted)], ".".join(name)) == (name[: len(granted)] == granted)


@given(words, words)
def test_a_star_matches_exactly_one_argument(some, others):
    assert arguments_match("any", some) and arguments_match(some, some)
    assert arguments_match(["*"] * len(some), others) == (len(some) == len(others))


@given(words)
def test_a_quoted_line_is_one_simple_command(arguments):
    assert simple_command(shlex.join(["echo", *arguments]))[:2] == (["echo", *arguments], False)


@pytest.mark.parametrize("rest", ["; id", "&& id", "| id", "> x", "\nid", "$(id)", "`id`", '"$(id)"', "& id", "<(id)"])
def test_any_other_line_is_not(rest):
    assert simple_command(f"echo a {rest}") is None


@given(
    ports, ports.filter(bool), st.sampled_from(["example", "sub.example", "192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2"])
)
def test_a_host_covers_its_addresses_and_only_port_0_is_a_wildcard(granted, port, host):
    rights = Rights.resolve(
        Allow.checked({"network": [{"host": "example", "port": granted, "access": ["connect"]}]}), "/", "/"
    )
    expected = granted in (0, port) and host not in ("sub.example", "192.0.2.2")
    assert rights.may_network(host, port, "connect", lambda name: {"192.0.2.1"}) == expected
    assert not rights.may_network(host, port, "send", lambda name: {"192.0.2.1"})


def test_a_relative_grant_cannot_leave_the_folder_by_a_link(work, secret):
    (work / "door").symlink_to(secret.parent)
    assert resolve_path("door", str(work), "/") is None
    assert (
        resolve_path("../outside", str(work), "/")
        == resolve_path("~/outside", "/", str(work.parent))
        == str(secret.parent)
    )
