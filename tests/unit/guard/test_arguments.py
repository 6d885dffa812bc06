import os
from pathlib import Path

import pytest

from ares_kernel.guard.inventory import as_text, entry, target
from ares_kernel.trust.attribution import is_a


class Disguised(str):
    __class__ = int

    def __str__(self):
        return "other"


@pytest.mark.parametrize("value", ["a/b", b"a/b", bytearray(b"a/b"), Path("a/b"), Disguised("a/b")])
def test_text_is_what_the_system_sees(value):
    assert type(as_text(value)) is str and as_text(value) == "a/b"


def test_a_claimed_class_is_not_believed():
    assert isinstance(Disguised(), int) and not is_a(Disguised(), int)


def test_only_the_target_follows_a_last_link(tmp_path):
    folder = tmp_path.resolve()
    (folder / "link").symlink_to("file")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        assert target("link", descriptor) == str(folder / "file")
        assert entry("link", descriptor) == str(folder / "link")
        assert target(descriptor) == str(folder)
    finally:
        os.close(descriptor)
