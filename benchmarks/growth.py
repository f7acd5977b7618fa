"""Time and peak memory as the data grows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression

import fairneck as fn
from benchmarks.common import command, measured, simulated
from fairneck.io.output import write_chunks


def steps(X, y, s, X_new, y_new, s_new):
    encoder = fn.FairEncoder(fn.Budget(0.1), random_state=0, progress=False)
    runs = {
        "fit": measured(encoder.fit, X, y, sensitive_features=s),
        "transform": measured(encoder.transform, X_new),
    }
    Z = runs["transform"][2]
    runs["certify"] = measured(encoder.certify, X_new, y_new, sensitive_features=s_new)
    runs["audit"] = measured(
        fn.audit, Z, y_new, sensitive_features=s_new, progress=False
    )
    return {f"{name} s": run[0] for name, run in runs.items()} | {
        "peak MB": max(run[1] for run in runs.values()),
        "accuracy": LogisticRegression().fit(Z, y_new).score(Z, y_new),
        "bound": runs["certify"][2].demographic_parity,
    }


def tables(_):
    for n_rows, n_numbers, n_categories in (
        (100_000, 12, 20),
        (1_000_000, 12, 100_000),
        (10_000, 1996, 20),
    ):
        train, new = (
            simulated(n_rows, seed, n_numbers, n_categories) for seed in (0, 1)
        )
        yield {
            "rows": n_rows,
            "columns": n_numbers + 4,
            "categories": train[0].word3.nunique(),
            **steps(*train, *new),
        }


def embeddings(_):
    """A few factors, spread over every dimension."""
    rng = np.random.default_rng(0)
    for width in (1024, 4096):
        basis = rng.standard_normal((12, width), dtype=np.float32)
        sides = []
        for seed in (0, 1):
            X, y, s = simulated(10_000, seed)
            noise = 4 * rng.standard_normal((len(X), width), dtype=np.float32)
            sides += [X.iloc[:, :12].to_numpy() @ basis + noise, y, s]
        yield {"rows": 10_000, "dimensions": width, **steps(*sides)}


def streaming(_):
    """`fairneck transform` with keyed noise. The memory is the whole process's."""
    X, y, s = simulated(20_000)
    rows = simulated(1_000_000, 1)[0]
    with tempfile.TemporaryDirectory() as folder:
        fn.FairEncoder(fn.RFIB(), random_state=0).fit(X, y, sensitive_features=s).save(
            Path(folder, "model")
        )
        Path(folder, "key").write_bytes(bytes(32))
        for suffix in ("parquet", "csv"):
            for millions in (1, 10):
                write_chunks(
                    (
                        rows.assign(id=rows.index + at * len(rows))
                        for at in range(millions)
                    ),
                    Path(folder, f"in.{suffix}"),
                )
                seconds, megabytes, _ = command(
                    f"fairneck transform model in.{suffix} --id id --key-file key "
                    f"--out z.{suffix}",
                    folder,
                )
                yield {
                    "format": suffix,
                    "million rows": millions,
                    "seconds": seconds,
                    "peak MB": megabytes,
                }


def images(_):
    """Made-up JPEGs of CelebA's size, on a frozen ResNet-18 at 64 pixels."""
    rng = np.random.default_rng(0)
    fn.embed(np.zeros((1, 64, 64, 3), dtype=np.uint8), "resnet18.a1_in1k", 64)
    for n_images in (4800, 48_000):
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(
                {"file": [Path(folder, f"{row}.jpg") for row in range(n_images)]}
            )
            table[["y", "s"]] = rng.random((n_images, 2)) < 0.5
            for file, y, s in table.itertuples(index=False):
                cells = (
                    rng.integers(0, 120, (8, 8, 3))
                    + 60 * (np.arange(8) < 4)[:, None] * y
                    + 50 * s
                )
                Image.fromarray(cells.astype(np.uint8)).resize(
                    (178, 218), Image.Resampling.NEAREST
                ).save(file)
            encoder = fn.FairEncoder(
                fn.RFIB(),
                backbone="resnet18.a1_in1k",
                image_size=64,
                random_state=0,
                progress=False,
            )
            seconds, megabytes, _ = measured(
                encoder.fit, table.file, table.y, sensitive_features=table.s
            )
        yield {"images": n_images, "fit s": seconds, "peak MB": megabytes}


PARTS = [tables, embeddings, streaming, images]
