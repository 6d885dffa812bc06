"""What `%load_ext ares` and `%ares` tell the user."""

import re


def test_loading_always_confirms_and_the_status_lists_only_enforced_limits(sandbox, mode, work):
    kernel = sandbox({"limits": {"memory": "1GB"}, "policies": {"big": {"limits": {"timeout": 9}}}})
    for magic in ("%load_ext", "%load_ext", "%reload_ext", "%unload_ext", "%load_ext"):
        assert kernel.ok(f"{magic} ares") == f"Ares is on, with the policy {work / 'ares.yaml'}."
    assert "already loaded" in kernel.ok("%load_ext storemagic")

    status = kernel.ok("%ares")
    limits = set(re.findall(r"(\w+): \d", status)) - {"version"}
    if mode == "kernel":
        assert limits == {"timeout", "output", "notebook_timeout", "memory", "disk"}
        assert re.search("memory and disk limits +active", status)
    else:
        assert limits == {"timeout", "output"} and re.search("memory and disk limits +not active", status)


def test_the_card_for_a_broken_policy_quotes_the_line_as_it_was_typed(start, work):
    (work / "ares.yaml").write_text("version: 1\nalow: {}\n")
    shown = start("stock").run("x = 1\n%load_ext ares")
    assert shown.error == "PolicyError" and "run_line_magic" not in str(shown.cards) + shown.traceback
    assert re.search(r"Cell 1, line 2: +%load_ext ares", shown.cards[0]["text/plain"])
