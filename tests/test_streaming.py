"""A file that is read in chunks gives what it gives whole."""

import os
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from conftest import quick

import fairneck as fn
from fairneck.io import files

KEY = bytes(range(32))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encoder, classifier):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 2000)
    # With two threads, chunks are read ahead.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.chdir(tmp_path)
    encoder.save("encoder")
    classifier.save("classifier")
    (tmp_path / "key").write_bytes(KEY)


@pytest.fixture
def table(people):
    return pd.concat(people, axis=1)[:500].assign(id=2**60 + np.arange(500))


WRITERS = {
    "in.csv": lambda table, name: table.assign(note='two\n"lines", here').to_csv(
        name, index=False
    ),
    "in.csv.gz": lambda table, name: table.to_csv(
        name, index=False, sep=";", decimal=",", lineterminator="\r\n\r\n"
    ),
    "in.parquet": lambda table, name: table.set_index("id").to_parquet(name),
    "in.jsonl": lambda table, name: table.to_json(name, orient="records", lines=True),
}


@pytest.mark.parametrize(
    ("name", "out"),
    list(zip(WRITERS, ["z.parquet", "z.npy", "z.csv", "z.tsv"], strict=True)),
)
def test_chunks_give_the_whole_tables_result(name, out, table, encoder, tmp_path):
    WRITERS[name](table, name)
    chunks = list(files.read_chunks(tmp_path / name))
    assert len(chunks) > 5
    pd.testing.assert_frame_equal(pd.concat(chunks), files.read_table(tmp_path / name))
    assert (
        fn.transform_file("encoder", name, out, id_column="id", key_file="key") == 500
    )
    written = files.read_table(tmp_path / out).astype(np.float32)
    np.testing.assert_allclose(
        written, encoder.transform(table, ids=table.id, key=KEY), rtol=1e-6
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/fd")
def test_a_key_from_a_pipe_is_never_replaced_by_an_empty_one(table, encoder):
    def transform(data, out):
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb"):
            with os.fdopen(writing, "wb") as pipe:
                pipe.write(KEY)
            fn.transform_file(
                "encoder", data, out, id_column="id", key_file=f"/dev/fd/{reading}"
            )

    table.to_parquet("in.parquet")
    transform("in.parquet", "z.npy")
    np.testing.assert_allclose(
        np.load("z.npy"), encoder.transform(table, ids=table.id, key=KEY), rtol=1e-6
    )
    table.to_parquet("parts", partition_cols=["job"])
    with pytest.raises(fn.InputError, match="at least 16 secret bytes"):
        transform("parts", "z")


def test_an_index_that_counts_is_a_column(table, tmp_path):
    table.set_axis(pd.RangeIndex(5, 1005, 2, name="person")).to_parquet("in.parquet")
    assert pd.concat(
        files.read_chunks(tmp_path / "in.parquet")
    ).person.tolist() == list(range(5, 1005, 2))


def test_a_late_bad_row_is_named_and_the_old_output_stands(table, tmp_path):
    table.astype({"hours": object}).assign(
        hours=lambda each: each.hours.mask(each.index == 480, "lots")
    ).to_csv("in.csv", index=False)
    (tmp_path / "z.csv").write_text("old")
    with pytest.raises(fn.InputError, match="row 482: 'lots'"):
        fn.transform_file("encoder", "in.csv", "z.csv")
    assert (tmp_path / "z.csv").read_text() == "old"
    assert not list(tmp_path.glob(".*"))


def test_a_decimal_comma_that_shows_late_is_refused_not_misread(tmp_path):
    (tmp_path / "in.tsv").write_text("a\tb\n" + "1,234\tx\n" * 900 + "1,5\tx\n")
    with pytest.raises(fn.InputError, match="--decimal"):
        list(files.read_chunks(tmp_path / "in.tsv"))
    assert set(
        pd.concat(files.read_chunks(tmp_path / "in.tsv", fn.Dialect(decimal=","))).a
    ) == {"1.234", "1.5"}


def test_a_date_order_that_shows_late_is_refused_not_misread(table):
    days = pd.date_range("2020-01-01", periods=500)
    quick(fn.VIB()).fit(
        table[["skill"]].assign(day=days.strftime("%m/%d/%Y")), table.hired
    ).save("dated")
    table.assign(day=["03/04/2020"] * 499 + ["25/04/2020"]).to_csv(
        "in.csv", index=False
    )
    with pytest.raises(fn.InputError, match="in some rows"):
        fn.transform_file("dated", "in.csv", "z.csv")


def test_drift_is_counted_over_the_whole_file(table):
    table.assign(job="pilot").to_csv("in.csv", index=False)
    with pytest.warns(fn.FairneckWarning, match="Of 500 rows.*500 unseen") as caught:
        fn.predict_file("classifier", "in.csv", "out.csv")
    assert len(caught) == 1


def test_a_folder_of_parts_gives_a_folder_in_the_same_order(
    table, classifier, tmp_path
):
    (tmp_path / "parts").mkdir()
    for at in range(13):
        table[50 * at : 50 * at + 50].to_parquet(f"parts/part.{at}.parquet")
    with pytest.warns(fn.FairneckWarning, match="outside the certificate"):
        fn.predict_file("classifier", "parts", "out", keep=["id"])
    written = pd.read_parquet("out")
    assert written.id.tolist() == table.id.tolist()
    assert written.prediction.tolist() == classifier.predict(table).tolist()
    assert (
        b"outside"
        in pyarrow.parquet.read_schema("out/part-00000.parquet").metadata[b"fairneck"]
    )
    with pytest.raises(fn.InputError, match="would be lost"):
        fn.predict_file("classifier", "parts", "out")


def test_parts_never_give_an_attribute_away(table, encoder, tmp_path):
    table.to_parquet("by-sex", partition_cols=["sex"])
    with pytest.raises(fn.InputError, match="split by 'sex'"):
        fn.transform_file("encoder", "by-sex", "z")
    table.to_parquet("by-job", partition_cols=["job"])
    with pytest.warns(fn.FairneckWarning, match=r"split by \['job'\]"):
        fn.transform_file("encoder", "by-job", "z", id_column="id", key_file="key")
    assert sorted(path.name for path in (tmp_path / "z").iterdir()) == [
        f"part-0000{at}.parquet" for at in range(3)
    ]
    ordered = table.sort_values("job", kind="stable")
    np.testing.assert_allclose(
        pd.read_parquet("z"),
        encoder.transform(ordered, ids=ordered.id, key=KEY),
        rtol=1e-6,
    )
