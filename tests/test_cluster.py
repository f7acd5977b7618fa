"""Real worker processes on loopback, started as docs/scaling.md says."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from conftest import channel_of, quick
from distributed import Client, LocalCluster

import fairneck as fn
from fairneck.workflows import cluster


@pytest.fixture(scope="module")
def client():
    """A scheduler here, and two workers that nothing restarts."""
    settings = {
        "n_workers": 0,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "protocol": "tcp://",
    }
    with (
        LocalCluster(
            **settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
        ) as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):
        words = (
            f"-m dask worker {scheduler.scheduler_address} --nthreads 1 --no-nanny "
            "--no-dashboard --host 127.0.0.1"
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OMP_NUM_THREADS", "1")
            client.processes = [
                subprocess.Popen(
                    [sys.executable, *words.split()], stderr=subprocess.DEVNULL
                )
                for _ in range(2)
            ]
        try:
            client.wait_for_workers(2, timeout=120)
            client.run(lambda: __import__("fairneck.workflows.applying") and None)
            yield client
        finally:
            for process in client.processes:
                process.kill()
                process.wait()


def save_parts(folder, tables):
    folder.mkdir()
    for at, table in enumerate(tables):
        table.to_parquet(folder / f"part.{at}.parquet")


def test_a_sweep_on_a_cluster_is_the_sweep_here(client, people, tmp_path):
    X, y, s = people
    objectives = [
        *fn.grid(fn.RFIB, alpha=[0.2, 0.5, 1]),
        fn.Budget(0.001),
        fn.VIB(1e-6),
    ]
    frontiers = []
    for where in (None, client):
        with pytest.warns(fn.FairneckWarning, match="collapsed"):
            frontiers.append(
                fn.sweep(
                    quick(max_epochs=10),
                    objectives,
                    X,
                    y,
                    sensitive_features=s,
                    cluster=where,
                    checkpoint=tmp_path / str(bool(where)),
                )
            )
    here, there = frontiers
    assert [error.reason for _, error in there.refusals] == ["too_few_rows"]
    assert len(list((tmp_path / "True").iterdir())) == 4
    for first, second in zip(here.encoders[:3], there.encoders[:3], strict=True):
        np.testing.assert_allclose(
            channel_of(first, X)[0], channel_of(second, X)[0], atol=0.02
        )


def test_workers_never_share_release_noise(client, encoder, people, run, tmp_path):
    X = people[0]
    encoder.save(tmp_path / "model")
    save_parts(tmp_path / "parts", [X] * 8)
    words = (
        "transform",
        tmp_path / "model",
        tmp_path / "parts",
        "--out",
        tmp_path / "z",
    )
    assert run(*words, "--cluster", client.scheduler.address)[0] == 0
    mean, log_variance = channel_of(encoder, X)
    noise = (
        pd.read_parquet(tmp_path / "z").to_numpy().reshape(8, *mean.shape) - mean
    ) / np.exp(log_variance / 2)
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(noise.reshape(8, -1)) - np.eye(8)).max() < 0.05


def test_a_workers_refusal_names_the_part_and_leaves_nothing(
    client, encoder, people, tmp_path
):
    encoder.save(tmp_path / "model")
    large = pd.concat([people[0]] * 100)
    save_parts(
        tmp_path / "parts", [people[0].assign(hours="lots"), large, large, large]
    )
    with pytest.raises(fn.InputError, match=r"part\.0\.parquet.*'lots'"):
        fn.transform_file(
            tmp_path / "model", tmp_path / "parts", tmp_path / "z", cluster=client
        )
    # Parts that were under way run on. Each worker has one thread, so this waits for
    # them.
    client.gather(
        [
            client.submit(int, workers=[worker], pure=False)
            for worker in client.nthreads()
        ]
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "parts"]


def test_the_order_is_checked_and_shuffled_across_workers(
    client, encoder, people, tmp_path
):
    table = pd.concat(people, axis=1).rename_axis("id").reset_index()
    encoder.save(tmp_path / "model")
    save_parts(tmp_path / "parts", [rows for _, rows in table.groupby("sex")])
    paths = (tmp_path / "model", tmp_path / "parts", tmp_path / "z")
    with pytest.raises(fn.InputError, match="follows 'sex'"):
        fn.transform_file(*paths, cluster=client)
    with pytest.warns(fn.FairneckWarning, match="outside"):
        fn.transform_file(*paths, keep=["id"], shuffle=True, cluster=client)
    ids = pd.read_parquet(tmp_path / "z").id
    assert sorted(ids) == table.id.tolist()
    assert (table.sex[ids[:700]] == "m").mean() == pytest.approx(0.6, abs=0.12)


def test_a_killed_worker_loses_and_duplicates_no_row(client, encoder, people, tmp_path):
    table = (
        pd.concat([people[0]] * 300, ignore_index=True).rename_axis("id").reset_index()
    )
    encoder.save(tmp_path / "model")
    (tmp_path / "key").write_bytes(bytes(32))
    save_parts(
        tmp_path / "parts",
        [table[start : start + 25_000] for start in range(0, len(table), 25_000)],
    )

    def kill_in_the_middle():
        deadline = time.monotonic() + 120
        while (
            n_done := len(list(tmp_path.glob(".*.z/part-*")))
        ) < 3 and time.monotonic() < deadline:
            time.sleep(0.002)
        client.processes[0].kill()
        return n_done

    keyed = {"id_column": "id", "key_file": tmp_path / "key", "keep": ["id"]}
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_in_the_middle)
        with pytest.warns(fn.FairneckWarning, match="outside"):
            n_rows = fn.transform_file(
                tmp_path / "model",
                tmp_path / "parts",
                tmp_path / "z",
                **keyed,
                cluster=client,
            )
    assert killing.result() < 20
    assert len(client.nthreads()) == 1
    written = pd.read_parquet(tmp_path / "z")
    assert n_rows == len(table)
    assert written.pop("id").tolist() == table.id.tolist()
    np.testing.assert_allclose(
        written,
        encoder.transform(table, ids=table.id, key=bytes(32)),
        rtol=1e-5,
        atol=1e-6,
    )
    assert len(list((tmp_path / "z").iterdir())) == 24


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_scheduler_that_is_gone_or_silent_is_named(is_listening, people, monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if is_listening:
            closed.listen()
        with pytest.raises(fn.InputError, match="No Dask scheduler"):
            fn.sweep(
                quick(),
                [fn.VIB()],
                *people[:2],
                cluster=f"tcp://127.0.0.1:{closed.getsockname()[1]}",
            )
