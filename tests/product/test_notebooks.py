import csv
import re
import shutil

import nbformat
import pytest
from helpers import PROJECT, command, files
from nbclient import NotebookClient

from ares_kernel.assignment.notebook_file import read_notebook

LESSON = [
    "import dataclasses, enum, json, logging, pickle, unittest, warnings\n@dataclasses.dataclass\n"
    "class P: x: int\npickle.loads(pickle.dumps(P(1)))",
    "print('out'); logging.warning('log'); print('more')",
    "def r(n): return n and r(n - 1)\nr(900)",
    "def f(x): return 1 / x\nf(0)",
    "x = (",
    "class T(unittest.TestCase):\n    def test(self): pass\n"
    "unittest.main(argv=[''], exit=False, verbosity=0).result.wasSuccessful()",
    "%%writefile mine.py\ndef twice(x): return 2 * x",
    "import inspect, mine; inspect.getsource(mine.twice), _i7, sorted(Out)",
    "import sqlite3; db = sqlite3.connect('a.db'); db.execute('create table t(a)'); db.commit()",
    "import shutil; shutil.make_archive('z', 'zip', '.', 'mine.py'); "
    "shutil.unpack_archive('z.zip', 'u'); shutil.rmtree('u')",
    "import numpy as np, pandas as pd\ntable = pd.DataFrame({'a': np.arange(4), 'b': list('xyxy')}); "
    "table.query('a > 0').groupby('b').sum()",
    "table.to_csv('t.csv'); pd.read_csv('t.csv').describe()",
    "import matplotlib.pyplot as plt, seaborn as sns; sns.histplot(table.a); plt.title('$x^2$'); plt.savefig('a.pdf')",
    "from sklearn import cluster, datasets; "
    "cluster.KMeans(3, n_init=1, random_state=0).fit(datasets.load_iris().data).n_iter_",
    "import scipy.integrate, scipy.stats, sympy; x = sympy.Symbol('x'); "
    "scipy.integrate.quad(sympy.lambdify(x, x**2), 0, 3)",
    "from sklearn import ensemble; "
    "ensemble.HistGradientBoostingClassifier(max_iter=2).fit(*datasets.load_iris(return_X_y=True)).n_iter_",
    "import os, sys; os.mkdir('src'); open('src/a.py', 'w').close(); sys.path.append(os.path.abspath('src')); import a",
    "os.mkdir('sub'); os.chdir('sub'); open('b.py', 'w').close(); import b; os.chdir('..')",
    "pd.DataFrame(np.ones((400_000, 3)) / 3).to_csv('large.csv'); pd.read_csv('large.csv').shape",
    "sympy.integrate(sympy.sin(x))",
    "from tqdm import tqdm; import io; sum(tqdm(range(5), file=io.StringIO()))",
]


@pytest.fixture
def samples(tmp_path):
    return shutil.copytree(PROJECT / "notebooks", tmp_path / "notebooks")


def outputs_of(folder, mode):
    folder.mkdir()
    policy = "version: 1\nallow: {imports: ['*'], files: [{path: ., access: [read, create, overwrite, delete]}]}"
    (folder / "ares.yaml").write_text(policy)
    cells = list(map(nbformat.v4.new_code_cell, ["%load_ext ares" if mode == "extension" else "pass", *LESSON]))
    notebook = nbformat.v4.new_notebook(cells=cells)
    kernel = "ares" if mode == "kernel" else "python3"
    NotebookClient(notebook, kernel_name=kernel, allow_errors=True, coalesce_streams=True).execute(cwd=str(folder))
    return [re.sub(r"\d\.\d+s|0x\w+", "", str(each.outputs)) for each in notebook.cells[1:]]


@pytest.mark.slow
def test_a_lesson_gives_the_same_outputs_as_on_the_stock_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    stock = outputs_of(tmp_path / "stock", "stock")
    assert sum("'error'" in outputs for outputs in stock) == 2
    for mode in ("kernel", "extension"):
        assert outputs_of(tmp_path / mode, mode) == stock


def test_the_tour_shows_each_domain(samples):
    assert "6 violations, 0 other errors, all expected" in command(samples, "ares", "run", "tour.ipynb", "--inplace")
    text = (samples / "tour.ipynb").read_text()
    assert set(re.findall(r'"domain": "(\w+)"', text)) == {
        "files",
        "network",
        "commands",
        "threads",
        "imports",
        "limits",
    }
    assert "image/png" in text and "Passed." in text
    assert "0 problems" in command(samples, "ares", "check", "tour.ipynb", "contest.ipynb")


@pytest.mark.parametrize("isolated", ["false", "true"])
def test_in_the_contest_a_player_that_misbehaves_forfeits(samples, isolated):
    policy = samples / "ares.yaml"
    policy.write_text(policy.read_text().replace("isolated: false", f"isolated: {isolated}"))
    command(samples, "ares", "run", "contest.ipynb")
    log = (samples / "contest.log").read_text()
    assert re.findall(r"(\w+) forfeits: (.*)", log) == [
        ("dreamer", "too slow"),
        ("editor", "PolicyViolation"),
        ("guesser", "wrong number"),
    ]
    assert log.count("halving finds it") == 2 and "editor wins" not in log


@pytest.mark.parametrize("isolated", [False, True])
def test_with_the_guard_off_only_the_examiner_keeps_the_referees_secrets(supervised, isolated):
    cells = [each for each in read_notebook(PROJECT / "notebooks/contest.ipynb").cells if each.cell_type == "code"][:3]
    contents = {"referee.py": (PROJECT / "notebooks/referee.py").read_text(), "data/a": ""}
    policy = {"allow": files("data", "read"), "trusted": {"modules": ["referee"], "isolated": isolated}}
    kernel = supervised(policy, guard=False, contents=contents, trusted=cells)
    for each in cells:
        kernel.ok(each.source)
    assert kernel.ok("referee.is_above(0)") == "True"
    for look in (
        "open('referee.py').read()",
        "open('contest.log').read()",
        "referee._move",
        "referee.is_above.__globals__",
    ):
        assert bool(kernel.run(look).error) == isolated, look


@pytest.mark.slow
def test_the_sample_course_runs_as_its_page_says(samples):
    course = samples / "course"
    for line in re.search(r"```sh\n(.*?)```", (course / "README.md").read_text(), re.S)[1].splitlines():
        said = command(course, *line.split(), status=int(line.startswith("ares grade")))
        assert "validate" not in line or "Success" in said
    rows = csv.DictReader((course / "grades.csv").read_text().splitlines())
    assert {row["student_id"]: float(row["score"]) for row in rows} == {"s01": 5, "s02": 3, "s03": 2, "s04": 3}
    assert "Blocked: reading" in (course / "feedback/s03/ps1/problem1.html").read_text()
