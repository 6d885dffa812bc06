"""Shared files on a real Dask cluster, whose workers run no kernel here."""

import contextlib
from pathlib import Path

import distributed
import pytest
import yaml

from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.grading.files import find_shared
from ares_kernel.grading.run import dask_files, dask_workers
from ares_kernel.grading.run.dask_pool import DaskPool
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.run.scheduling import PoolLost

pytestmark = pytest.mark.slow


def test_shared_files_go_to_each_worker_once_and_a_run_with_no_worker_ends(work, tmp_path, monkeypatch):
    contents = {"data/long": b"0123456789" * 3, "data/deep/empty": b""}
    for name, data in contents.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(data)
    (work / "ares.yaml").write_text(yaml.safe_dump({"version": 1, "grading": {"shared": "data"}}))
    config, shared = find_shared(unsealed_config(work, work / "ares.yaml"), (), ())
    job = GradingJob(config, str(work), {}, {}, [], room=False, seed=0, environment={}, shared=shared)
    sendings = []

    def read(job, _):
        assert {name: file.path.read_bytes() for name, file in job.shared.items()} == contents
        return JobOutcome(notes=[job.config.grading.shared["data"]])

    def counted(files, pieces=dask_files._pieces):
        sendings.append(files)
        return pieces(files)

    def places():
        files = {}
        futures = [pool.submit(job, files) for _ in range(4)]
        return {Path(future.result(60).notes[0]) for future in futures}

    monkeypatch.setattr(dask_files, "work", read)
    monkeypatch.setattr(dask_files, "_pieces", counted)
    monkeypatch.setattr(dask_files, "PIECE_BYTES", 7)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **options) as cluster:
        with contextlib.closing(DaskPool(cluster.scheduler_address)) as pool:
            (first,) = places()
            assert len(sendings) == 1
            cluster.scale(0)
            cluster.sync(cluster._correct_state)
            cluster.scale(1)
            (late,) = places()
            assert late != first
            assert late.is_relative_to(tmp_path / "dask")
            assert len(sendings) == 2
        assert not list((tmp_path / "dask").rglob("ares-shared-*"))

        monkeypatch.setattr(dask_workers, "WAIT_SECONDS", 1)
        with contextlib.closing(DaskPool(cluster.scheduler_address)) as pool:
            cluster.scale(0)
            cluster.sync(cluster._correct_state)
            with pytest.raises(PoolLost, match="no worker that can grade has joined"):
                places()
