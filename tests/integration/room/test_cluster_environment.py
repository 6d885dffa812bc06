"""Tests a kernel in the environment that Slurm and environment modules set up."""

import contextlib
import os
import shutil

import sklearn
from conftest import Supervised
from helpers import lay_out

from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.process.launchers import launcher


def test_openmp_binds_its_threads_and_a_modules_library_loads(work, tmp_path, secret, monkeypatch):
    modules = tmp_path / "modules"
    modules.mkdir()
    shutil.copy(sklearn.__check_build._check_build.__file__, modules / "libcourse.so")
    (modules / "table").write_text("beside the library")
    monkeypatch.setenv("LD_LIBRARY_PATH", f":.:{modules}:{secret.parent}:{tmp_path}:/:")
    for name, value in {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "OMP_NUM_THREADS": "2"}.items():
        monkeypatch.setenv(name, value)
    with contextlib.closing(launcher()) as starter:
        starter.warm(["sklearn.cluster"])
        kernel = Supervised(lay_out(work, {"limits": {"timeout": 60}}), starter, RunMode(guard=False))
        with contextlib.closing(kernel.session):
            assert kernel.ok("import os; sorted(os.sched_getaffinity(0))") == str(sorted(os.sched_getaffinity(0)))
            kernel.ok("import numpy; from sklearn.cluster import KMeans; points = numpy.arange(2000.0).reshape(-1, 1)")
            assert kernel.ok("len(set(KMeans(2, n_init=1).fit(points).labels_))") == "2"
            assert kernel.ok("min(len(os.sched_getaffinity(int(n))) for n in os.listdir('/proc/self/task'))") == "1"

            kernel.ok("import ctypes; ctypes.CDLL('libcourse.so')")
            assert kernel.ok(f"print(open({str(modules / 'table')!r}).read())") == "beside the library"
            assert kernel.run(f"open({str(secret)!r})").error == "PermissionError"
            assert kernel.ok("all(map(os.path.isabs, os.environ['LD_LIBRARY_PATH'].split(':')))") == "True"
