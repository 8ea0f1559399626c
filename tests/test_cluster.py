"""A real Dask scheduler and real workers, on loopback."""

import json
import os
import socket
import subprocess
import sys

import dask
import psutil
import pytest

import synthkit as sk
from synthkit.errors import SynthkitError
from synthkit.runtime.workers import connected, on_cluster
from tests.small_runs import contents, stamps, start, tiny_recipe, wait_for

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    processes, found = [], tmp_path / "scheduler.json"
    scratch = {"DASK_TEMPORARY_DIRECTORY": str(tmp_path)}

    def launch(*arguments):
        with (tmp_path / "dask.log").open("a") as log:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            processes.append(subprocess.Popen(command, env=os.environ | scratch, stdout=log, stderr=log))

    try:
        launch("scheduler", "--port", "0", "--scheduler-file", found)
        address = json.loads(wait_for(lambda: found.exists() and found.read_text()))["address"]
        for _ in range(2):
            launch("worker", address, "--nthreads", "1", "--no-nanny")
        with connected(address) as client:
            client.wait_for_workers(2, timeout=120)
        sockets = [each for process in processes for each in psutil.Process(process.pid).net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_bytes_of_a_local_run(cluster, tmp_path):
    (address, workers), out = cluster, tmp_path / "out"
    settings = tiny_recipe(tmp_path / "bank").with_overrides({"splits.train": 1200})
    run = start(settings, out, "--scheduler", address)
    wait_for(lambda: len(stamps(out)) > 100)
    workers[0].kill()
    assert len(stamps(out)) < 1200
    errors = run.communicate(timeout=120)[1]
    assert run.returncode == 0, errors
    sk.generate(settings, tmp_path / "local", jobs=1)
    assert contents(out) == contents(tmp_path / "local")

    with connected(address) as client:
        # One worker is left. It does the work itself, its errors come back, and its death does not hang the run.
        assert list(on_cluster(client, lambda _: os.getpid(), [0])) == [workers[1].pid]
        with pytest.raises(ZeroDivisionError):
            list(on_cluster(client, lambda number: 1 / number, [0]))
        client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
        with pytest.raises(SynthkitError, match="keep dying"):
            list(on_cluster(client, os._exit, [1]))


def test_an_address_without_a_scheduler(tmp_path):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(SynthkitError, match=f"no Dask scheduler answers at {address}"):
            sk.generate(tiny_recipe(tmp_path / "bank"), tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
