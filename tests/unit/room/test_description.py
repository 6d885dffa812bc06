import pytest

from ares_kernel.room.description import Endpoint, PathRule, RoomDescription
from ares_kernel.room.file_rules import all_rules, exposed_secrets, granted_rules, held_at


@pytest.mark.parametrize(
    ("path", "access", "permitted"),
    [
        ("/course/a", "read", True),
        ("/course/a", "overwrite", False),
        ("/course2/a", "read", False),
        ("/course/source/a", "read", False),
        ("/course/source/data/a", "read", True),
        ("/course/gradebook.db-journal", "read", False),
    ],
)
def test_only_a_grant_inside_a_secret_place_opens_it(path, access, permitted):
    grants = (PathRule("/course", ("read",)), PathRule("/course/source/data", ("read",)))
    description = RoomDescription("/work", grants, secret=("/course/source", "/course/gradebook.db*"))
    assert description.may_file(path, access) == permitted


@pytest.mark.parametrize(
    ("address", "port", "permitted", "looked_up"),
    [
        ("192.0.2.1", 80, True, []),
        ("::ffff:192.0.2.1", 443, True, []),
        ("192.0.2.9", 22, True, []),
        ("192.0.2.2", 443, True, ["192.0.2.1", "course.test"]),
        ("192.0.2.2", 80, False, ["192.0.2.1"]),
    ],
)
def test_an_endpoint_is_a_host_with_its_port(address, port, permitted, looked_up):
    asked = []

    def addresses_of(name):
        asked.append(name)
        return {"192.0.2.2"} if name == "course.test" else set()

    endpoints = (Endpoint("192.0.2.1", 0), Endpoint("course.test", 443), Endpoint("*", 22))
    assert RoomDescription("/work", endpoints=endpoints).may_connect(address, port, addresses_of) == permitted
    assert asked == looked_up


def test_an_empty_description_opens_next_to_nothing(tmp_path):
    rules = all_rules(RoomDescription(str(tmp_path)), [])
    assert rules == [PathRule("/dev/null", ("read", "overwrite"))]


def test_only_a_grant_opens_the_machines_shared_memory():
    description = RoomDescription("/work", has_workers=True, readable=("/dev/shm",), listable=("/dev/shm",))
    assert not granted_rules(description)
    assert "/dev/shm" not in [rule.path for rule in all_rules(description, [])]


@pytest.mark.parametrize(
    ("name", "access", "at"),
    [("file", "read", "file"), ("file", "delete", ""), ("new/deep", "create", ""), ("missing", "read", None)],
)
def test_a_rule_goes_where_landlock_can_hold_it(tmp_path, name, access, at):
    (tmp_path / "file").touch()
    grant = PathRule(str(tmp_path / name), (access,))
    assert held_at(RoomDescription(str(tmp_path), (grant,)), grant) == (None if at is None else str(tmp_path / at))


def test_rules_go_around_a_secret_place_or_say_that_they_cannot(tmp_path):
    top = str(tmp_path)
    for name in ("data", "source"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("source")
    reading = RoomDescription(top, (PathRule(top, ("read",)),), secret=(f"{top}/source",))
    assert all_rules(reading, [])[1:] == [PathRule(top, ("list",)), PathRule(f"{top}/data", ("read",))]
    assert not list(exposed_secrets(reading))
    creating = RoomDescription(top, (PathRule(top, ("create",)),), secret=reading.secret)
    assert list(exposed_secrets(creating)) == [(top, f"{top}/source")]
