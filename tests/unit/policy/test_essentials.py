import tomllib

from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.policy.essentials import ESSENTIALS, PACKAGE, Essentials


def test_every_table_of_the_file_is_read():
    in_file = tomllib.loads((PACKAGE / "data/essentials.toml").read_text(encoding="utf-8"))
    assert in_file == {"version": 1, **ESSENTIALS}
    assert in_file.keys() == Essentials.__annotations__.keys() and in_file["version"] == 1


def test_only_a_folder_of_libraries_that_holds_nothing_closed_is_opened_by_the_loaders_path(tmp_path, monkeypatch):
    wanted = ["modules/lib", "users/home/lib"]
    slips = [".", "users", "users/home", "work", "work/relative", "course", "course/source", "course/source/lib"]
    for name in (*wanted, *slips):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "libm.so.1").touch()
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings/ld.so.conf").touch()
    (tmp_path / "link").symlink_to(tmp_path / "users/home")
    config = unsealed_config(tmp_path / "work", None)
    config = config.changed(home=str(tmp_path / "link"), secret=[str(tmp_path / "course/source")])
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    before = set(config.changed().essential_folders)
    entries = [str(tmp_path / name) for name in (*wanted, *slips, "settings", "link", "missing", "libm.so.1")]
    entries.remove(str(tmp_path / "work/relative"))
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(["", ".", "..", "relative", "/", "/proc/self/cwd", *entries]))
    assert set(config.essential_folders) - before == {str(tmp_path / name) for name in wanted}
