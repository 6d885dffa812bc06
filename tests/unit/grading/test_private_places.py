"""Which of a course's files and places stay closed."""

import pytest
from helpers import lay_out

from ares_kernel.room.description import is_closed
from ares_kernel.room.file_rules import open_parts
from ares_kernel.util.errors import SetupError


@pytest.mark.parametrize(
    ("private", "isolated", "cause"),
    [("a.py", False, "need isolation"), ("../a", True, "not inside"), ("*.py", True, "pattern"), (".", True, "inside")],
)
def test_private_files_that_cannot_be_kept_are_refused(work, private, isolated, cause):
    with pytest.raises(SetupError, match=cause):
        lay_out(work, {"trusted": {"isolated": isolated}, "grading": {"private": [private]}})


@pytest.mark.parametrize(
    ("path", "root", "closed"),
    [
        ("/c/source/a", "/c", True),
        ("/c/source2/a", "/c", False),
        ("/c/source/data/a", "/c/source/data", False),
        ("/c/book.db-journal", "/", True),
        ("/c/books", "/", False),
    ],
)
def test_a_place_is_closed_under_a_wider_grant_only(path, root, closed):
    assert is_closed(path, root, ["/c/source", "/c/book.db*"]) is closed


def test_a_link_beside_a_secret_place_does_not_open_it(work):
    for name in ("a/secret", "a/open", "b"):
        (work / name).mkdir(parents=True)
    (work / "link").symlink_to(work / "a/secret")
    assert sorted(open_parts(str(work), [str(work / "a/secret")])) == [str(work / "a/open"), str(work / "b")]
