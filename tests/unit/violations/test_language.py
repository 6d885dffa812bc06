"""How the language is chosen, and what stays the same in all of them."""

import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import lay_out

from ares_kernel.assignment.policy_changes import PolicyChanges, by_content
from ares_kernel.assignment.reading import config_or_refusal
from ares_kernel.language import _, english, language_of_locale, speaking
from ares_kernel.policy.model import Allow, Limits
from ares_kernel.policy.reading import parse_policy, read_policy
from ares_kernel.report.student_results import number
from ares_kernel.rules.verdict import Breach
from ares_kernel.util.errors import SetupError
from ares_kernel.violations import wording
from ares_kernel.violations.errors import error_for
from ares_kernel.violations.record import Place, Violation, as_text


@pytest.fixture
def locale(monkeypatch):
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"):
        monkeypatch.delenv(name, raising=False)
    return monkeypatch.setenv


@pytest.mark.parametrize(
    ("variables", "language"),
    [
        ({}, "en"),
        ({"LANG": "de_AT.UTF-8"}, "de"),
        ({"LANG": "de_DE@euro"}, "de"),
        ({"LANG": "de_DE.UTF-8", "LC_ALL": "C"}, "en"),
        ({"LANG": "en_US", "LANGUAGE": "tlh:de:en"}, "de"),
        ({"LANGUAGE": "en_GB:de"}, "en"),
        ({"LANG": "../de"}, "en"),
    ],
)
def test_the_locale(locale, variables, language):
    for name, value in variables.items():
        locale(name, value)
    assert language_of_locale() == language


def test_the_policy_wins_over_the_locale(work, locale):
    assert lay_out(work, {"language": "de-CH"}).language == "de"
    locale("LANG", "de_DE.UTF-8")
    assert [lay_out(work, policy).language for policy in ({}, {"language": "en"})] == ["de", "en"]
    with pytest.raises(
        SetupError, match=r"line 1: language: the language 'Deutsch' is not available; write one of de, en"
    ):
        lay_out(work, {"language": "Deutsch"})


@pytest.mark.parametrize("mistake", ["alow: {}", "\tallow: ["])
def test_a_damaged_policy_is_explained_in_its_language(work, mistake):
    (work / "ares.yaml").write_text(f"version: 1\nlanguage: de\n{mistake}")
    config = config_or_refusal(work)
    assert config.language == "de" and "Zeile 3" in config.refusal


@pytest.mark.parametrize(
    ("mistake", "line", "in_english", "in_german"),
    [
        ("allow:\n  imports: [numpy\nlimits: {}", 3, "each bracket is closed", "jede Klammer"),
        ("allow:\n  imports: [a,, b]", 3, "one comma", "ein Komma"),
        ("allow:\n  imports: 'numpy\nlimits: {}", 3, "quotation mark that opens here", "Anführungszeichen"),
        ("allow\nlimits: {}", 2, "a colon and a space", "Doppelpunkt"),
        ("limits:\n  timeout:3\n  memory: 1GB", 4, "in the line above", "Zeile darüber"),
        ("limits:\n    timeout: 3\n  memory: 1GB", 4, "indented like", "eingerückt"),
        ("sources: @here", 2, "starts with a symbol", "Sonderzeichen"),
        ("allow: {}\n```", 3, "remove the backticks", "Backticks"),
        ("---\nallow: {}", 2, "remove the line ---", "Zeile ---"),
        ("allow: {files: {path: ., access: raed}}", 2, "'delete' or 'execute'", "'delete' oder 'execute'"),
        ("allow: {network: {host: a, port: 70000, access: send}}", 2, "at most 65535", "höchstens 65535"),
        ("allow: {threads: {class: a, count: -1}}", 2, "at least 0", "mindestens 0"),
        ("limits: {timeout: [1]}", 2, "should be a number", "eine Zahl"),
        ("limits: {timeout: 9999999}", 2, "at most 1000000,", "höchstens 1000000 "),
        ("limits: {disk: [1]}", 2, "valid integer", "ganze Zahl"),
        ("grading: {strict: [1]}", 2, "true or false", "true oder false"),
        ("limits:\n  timeout: 1,5", 3, "like 30, 0.5", "0.5"),  # the file itself takes a decimal point
    ],
)
def test_a_policy_error_says_what_to_check_in_one_language(work, mistake, line, in_english, in_german):
    for language, expected in (("en", in_english), ("de", in_german)):
        with speaking(language), pytest.raises(SetupError, match=f" {line}: ") as raised:
            parse_policy(f"version: 1\n{mistake}".encode(), work / "ares.yaml")
        assert expected in str(raised.value)
    assert not re.search(r"\b(the|or|should|not|found|expected|while)\b", str(raised.value))


def test_a_missing_policy_is_explained_in_german(work):
    with speaking("de"), pytest.raises(SetupError, match="nicht gefunden"):
        read_policy(work / "absent.yaml")


def test_numbers_have_the_separators_of_the_language():
    with speaking("de"):
        summary = wording.over_limit("timeout", Limits(timeout=1.5)).summary
        assert "1,5 Sekunden" in summary and "1.5 seconds" in english(summary)
        assert number(2.5) == "2,5"
        assert "300.000" in wording.too_large(300_000).summary
        assert "1.5,a.txt" in wording.blocked("files", "read", "1.5,a.txt", {}).summary


def test_threads_speak_their_own_languages():
    def word(language):
        with speaking(language):
            return {_("Hidden tests") for _turn in range(1000)}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(word, ["de", "en"] * 4)) == [{"Versteckte Tests"}, {"Hidden tests"}] * 4
    assert _("Hidden tests") == "Hidden tests"


def test_english_loads_no_catalogue():
    code = "import sys; from ares_kernel.language import _, use_language; use_language('en'); _('Hidden tests')"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'gettext' not in sys.modules"], check=True)


def cards():
    blocked = wording.blocked("files", "read", "{x}.csv", {"path": "{x}.csv", "access": ["read"]})
    allowed = wording.what_is_allowed(Allow(), "files", "read", "/course")
    blocked.explanation = wording.no_policy("/course", "ps1") + "\n" + allowed
    blocked.remedy = wording.to_allow(blocked, blocked.grant, None, None)
    blocked.explanation += "\n" + _("No exercise allows this.")
    blocked.place = Place("Cell 4", 2, "open(name)")
    others = [wording.closed_domain("commands", "get_ipython().system", None), wording.left_out("Cell 2", [1, 3])]
    return [blocked, *others, wording.over_limit("timeout", Limits(timeout=1)), wording.ended(-11)]


def test_records_and_errors_are_the_same_in_every_language():
    with speaking("de"):
        german = cards()
        shown = [as_text(card) for card in german]
        errors = [str(error_for(card)) for card in german if card.kind != "Notice"]
    assert [card.to_json() for card in german] == [card.to_json() for card in cards()]
    assert errors == [str(error_for(card)) for card in cards() if card.kind != "Notice"]
    assert shown[0].startswith("Blockiert: Lesen von {x}.csv\n  Zelle 4, Zeile 2:") and "in den Ordner ps1" in shown[0]
    assert shown[3].startswith("Gestoppt: Die Zelle lief länger als 1 Sekunde\n")


def test_a_stop_travels_in_both_languages():
    with speaking("de"):
        stop = wording.over_limit("memory", Limits())
    for arrived in (Violation.unpack(stop.pack()), pickle.loads(pickle.dumps(stop))):
        assert "Arbeitsspeicher" in arrived.summary and english(arrived.summary) == "more than 2GB of memory was used"


def test_a_rule_speaks_the_folders_language_on_a_stock_kernel(work, monkeypatch):
    monkeypatch.chdir(work)
    assert str(Breach("forbid", "for", None).error()) == "this answer may not use a `for` loop"
    lay_out(work, {"language": "de"})
    assert str(Breach("forbid", "for", None).error()) == "Diese Antwort darf keine `for`-Schleife verwenden"


def test_a_moved_notebook_is_traced_by_its_mark_or_by_a_seal(work, monkeypatch):
    (work / "ps1").mkdir()
    lay_out(work / "ps1", {}, trusted=["1"])
    for name, metadata, folder in [
        ("copy.ipynb", {"ares": {"folder": "ps2"}}, "ps2"),
        ("n.ipynb", {"ares": 3}, str(work / "ps1")),
        ("other.ipynb", {}, None),
    ]:
        (work / name).write_text(json.dumps({"metadata": metadata}))
        monkeypatch.setenv("JPY_SESSION_NAME", str(work / name))
        config = config_or_refusal(work)
        assert (config.needed_folder, config.policy_file) == (folder, None)


def test_a_changed_policy_is_told_once_and_after_each_card(work):
    changes = PolicyChanges(lay_out(work, {}), by_content)
    os.utime(work / "ares.yaml", (0, 0))
    assert changes.notice_after("PolicyViolation") is None
    lay_out(work, {"limits": {"timeout": 5}})
    told = [bool(changes.notice_after(error)) for error in (None, None, "NameError", "CellTimeout")]
    assert told == [True, False, False, True]
    lay_out(work, {})
    assert changes.notice_after("CellTimeout") is None
