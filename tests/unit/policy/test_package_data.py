"""Which files outside site-packages a permitted package may read."""

import pytest
from fake_packages import install

from ares_kernel.policy.package_data import PackageData


@pytest.fixture
def prefix(tmp_path):
    prefix = tmp_path.resolve() / "env"
    install(prefix, "Atlas-Kit", "atlas", ["share/atlas/a, b.txt"], ["Map.Tiles>=1", 'plots; extra == "all"'])
    install(prefix, "map_tiles", "tiles", ["share/tiles/x/t.txt"], ["atlas-kit", 'other; extra == "dev"', "absent"])
    install(prefix, "plots", "plots", ["share/plots/p.txt"])
    install(prefix, "other", "other", ["share/other/o.txt", "bin/run", "etc/jupyter/c.json", "../outside.txt"])
    return prefix


def data_in(prefix, *secret):
    return PackageData(map(str, prefix.glob("lib/*/site-packages")), [str(prefix / name) for name in secret])


@pytest.mark.parametrize(
    ("imports", "names"),
    [
        ((), []),
        (("unknown",), []),
        (("plots",), ["p.txt"]),
        (("atlas.maps",), ["a, b.txt", "p.txt", "t.txt"]),
        (("other",), ["o.txt"]),
        (("*",), ["a, b.txt", "o.txt", "p.txt", "t.txt"]),
    ],
)
def test_the_data_of_a_package_and_its_dependencies(prefix, imports, names):
    assert sorted(path.rpartition("/")[2] for path in data_in(prefix).of(imports).files) == names


def test_its_folder_can_be_listed_but_other_files_there_stay_closed(prefix):
    (prefix / "share/tiles/later.txt").touch()
    names = ["share", "share/tiles", "share/tiles/x", "share/tiles/x/t.txt", "share/tiles/later.txt", "share/other"]
    assert [name for name in names if data_in(prefix).allows(("atlas",), str(prefix / name))] == names[1:4]


def test_secret_places_and_links_out_of_the_environment_stay_closed(prefix):
    (prefix / "share/other/o.txt").unlink()
    (prefix / "share/other/o.txt").symlink_to(prefix.parent / "outside.txt")
    data = data_in(prefix, "share/tiles/x", "share/atlas").of(("*",))
    assert (data.files, data.folders) == ({str(prefix / "share/plots/p.txt")}, {str(prefix / "share/plots")})
