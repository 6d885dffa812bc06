import pytest

from ares_kernel.nbgrader.submissions import stray_entries


@pytest.mark.parametrize(
    ("structure", "names", "strays"),
    [
        ("{1}/{0}", ["ann/ps1/p.ipynb", "ann/old/p.ipynb", "bo/ps2/p.ipynb", ".DS_Store", "cy/Thumbs.db"], []),
        ("{1}/{0}", ["ann.ipynb", "bo/p.pdf", "cy/PS1/p.ipynb"], ["ann.ipynb", "bo/p.pdf", "cy/PS1"]),
        ("{1}/{0}", ["ann/ps1/p.ipynb", "ann/p.ipynb", "bo/ps1"], ["ann/p.ipynb", "bo/ps1"]),
        ("{0}/{1}", ["ps1/ann/p.ipynb", "ps1/bo.zip", "ps2/cy.zip"], ["ps1/bo.zip"]),
        ("{1}/submitted/{0}", ["ann/submitted/ps1/p.ipynb", "gradebook.db"], []),
    ],
)
def test_entries_that_nobody_grades(work, structure, names, strays):
    for name in names:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).touch()
    found = stray_entries(lambda *ids: str(work / structure.format(*ids)), "ps1", ["ps1", "ps2"])
    assert found == [work / name for name in strays]
