"""One row in, one row out, with its own cells; or a refusal that names the cause."""

import gzip
from datetime import datetime
from pathlib import Path

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest
from conftest import quick

import fairneck as fn
from fairneck.data.schema import Schema
from fairneck.io.files import Dialect, read_chunks, read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the certificate")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    encoder.save("encoder")


@pytest.fixture
def table(people):
    return people[0][:300].assign(person=np.arange(1000, 1300))


def saved(text, name="in.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def cells(text, dialect=None):
    return read_table(saved(text), dialect).to_dict("list")


@pytest.mark.parametrize("size", [-1, 10])
@pytest.mark.parametrize(
    ("width", "at"), [(1, 0), (2, 0), (2, 1), (3, 1), (7, 0), (7, 6)]
)
@pytest.mark.parametrize("closing", ['15"', '"quoted"', "never"])
def test_stray_quotes_are_refused_by_row(closing, width, at, size):
    rows = [
        [f"c{column}" for column in range(width)],
        *(["x"] * width for _ in range(200)),
    ]
    rows[100][at] = '"big'
    rows[110][at] = closing
    with pytest.raises(fn.InputError, match="row 101"):
        list(
            read_chunks(saved("".join(",".join(row) + "\n" for row in rows)), size=size)
        )


@pytest.mark.parametrize("size", [-1, 10])
def test_real_line_breaks_and_inches_are_read(size):
    text = "height,note,n\n" + '5\'11","one, two\n\nthree",1\n6\',"a ""b""",2\n' * 50
    found = pd.concat(read_chunks(saved(text), size=size))
    assert (
        found.to_numpy().tolist()
        == [["5'11\"", "one, two\n\nthree", "1"], ["6'", 'a "b"', "2"]] * 50
    )
    assert found.index.tolist() == list(range(2, 102))


def test_an_empty_row_is_refused_when_applying_and_padding_is_not(table):
    text = table.to_csv(index=False)
    saved(text.replace("\n", "\n\n", 5) + ",,,,\n,,,,\n\n")
    assert fn.transform_file("encoder", "in.csv", "z.csv") == 300
    table.mask(table.index.to_series() == 5, axis=0).to_csv("in.csv", index=False)
    with pytest.raises(fn.InputError, match="empty in row 7"):
        fn.transform_file("encoder", "in.csv", "z.csv")
    assert len(read_table(Path("in.csv"), empty_rows="keep")) == 300


@pytest.mark.parametrize("text", ['a\n1\n""\n0\n', "a\n1\n\n0\n\n", "a\r\n1\r\n \r\n0"])
def test_a_lone_column_keeps_its_blank_cells(text):
    assert cells(text) == {"a": ["1", "", "0"]}
    with pytest.raises(fn.InputError, match="empty in row 3"):
        list(read_chunks(Path("in.csv")))


def test_no_real_row_is_taken_for_a_header_or_a_title():
    assert cells("0\n1\n0\n0\n") == {"0": ["1", "0", "0"]}
    assert cells(",a\n0,x\n1,y\n") == {"column 1": ["0", "1"], "a": ["x", "y"]}
    assert cells("a,\nx,\ny,\n") == {"a": ["x", "y"]}
    assert cells("7,,\n1,2,3\n4,5,6\n", Dialect(names=[]))["1"] == ["7", "1", "4"]
    assert cells("n,b\n1,x\nn,b\n2,y\n") == {"n": ["1", "2"], "b": ["x", "y"]}
    for text in ("a,b\nb,a\na,b\n", "approved\ndenied\napproved\n", "0,1\n1,0\n0,1\n"):
        with pytest.raises(fn.InputError, match="repeated in row 3"):
            cells(text)
    with pytest.raises(fn.InputError, match="row 1 has 1 cell"):
        cells("score\n1,5\n2,5\n3,5\n")


@pytest.mark.parametrize("header", ["decision", "loan decision"])
def test_labels_of_two_words_are_one_column(header):
    assert cells(f"{header}\nhigh risk\nlow risk\n") == {
        header: ["high risk", "low risk"]
    }
    assert cells("a b\n1 2\n") == {"a": ["1"], "b": ["2"]}


def test_one_column_never_rescales_another():
    assert cells('a,b\n5.684,"1,2"\n7.125,3\n') == {
        "a": ["5.684", "7.125"],
        "b": ["1,2", "3"],
    }
    assert cells('a,b\n"5,684","1,2"\n')["a"] == ["5,684"]
    assert cells("a;b\n5.68;1,2\n") == {"a": ["5.68"], "b": ["1.2"]}
    for text in ("a;b\n5.684;1,2\n", "a\tb\n5,684\t1,2\n", 'a,b\n5.684,"20,35"\n'):
        with pytest.raises(fn.InputError, match=r"column 'a'.*--decimal"):
            cells(text)


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_column_with_no_name_is_found_in_a_file(people):
    X = people[0].rename(columns={"skill": ""})
    quick(fn.VIB(), max_epochs=1).fit(X, people[1]).save("unnamed")
    X.to_csv("in.csv", index=False)
    assert fn.transform_file("unnamed", "in.csv", "z.csv") == len(X)


def test_an_index_that_the_file_no_longer_holds_is_refused(table):
    indexed = table.set_axis(pd.RangeIndex(1000, 1300, name="person")).drop(
        columns="person"
    )
    indexed.to_parquet("parts", partition_cols=["job"])
    pyarrow.parquet.write_table(
        pa.Table.from_pandas(indexed).filter(pa.array(table.hours > 30)),
        "filtered.parquet",
    )
    for name in ("parts", "filtered.parquet"):
        with pytest.raises(fn.InputError, match=r"index 'person'.*reset_index"):
            read_table(Path(name))
    indexed.to_parquet("stored", partition_cols=["job"], index=True)
    assert (
        read_table(Path("stored")).sort_values("person").skill.tolist()
        == table.skill.tolist()
    )


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/x", "Hudi"),
    ],
)
@pytest.mark.parametrize("data", ["lake/table", "lake/table/data", "lake"])
def test_a_table_with_a_log_is_refused_by_name(data, log, kind, table):
    Path("lake/table/data").mkdir(parents=True)
    table.to_parquet("lake/table/data/0.parquet")
    Path("lake/table", log).parent.mkdir()
    Path("lake/table", log).write_text("{}")
    with pytest.raises(fn.InputError, match=kind):
        fn.transform_file("encoder", data, "z")


@pytest.mark.parametrize(
    "write",
    [
        lambda table: polars.from_pandas(table).write_parquet(
            "parts", partition_by=["year", "site"]
        ),
        lambda table: dask.dataframe.from_pandas(table, 3).to_parquet(
            "parts", write_metadata_file=True
        ),
        lambda table: dask.dataframe.from_pandas(table, 3).to_parquet(
            "parts", partition_on=["year"]
        ),
        lambda table: table.to_parquet("parts", partition_cols=["year", "site"]),
    ],
)
def test_folders_read_as_they_were_written(write, table):
    table = table.assign(year=2020 + table.index % 2, site=["007", "a/b c", None] * 100)
    write(table)
    found = read_table(Path("parts")).sort_values("person", ignore_index=True)
    assert sorted(found) == sorted(table)
    assert found[table.columns].to_csv() == table.to_csv()


def test_sparks_last_day_stays_in_9999():
    days = [datetime(9999, 12, 31), datetime(1, 1, 1)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pyarrow.parquet.write_table(pa.table({"until": days}), "in.parquet", **options)
    assert read_table(Path("in.parquet")).until.tolist() == days


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int32(), 7),
        (pa.uint8(), 7),
        (pa.string(), "x"),
        (pa.date32(), 7),
        (pa.decimal128(9, 2), 7),
    ],
)
def test_gaps_in_one_part_do_not_change_a_kept_columns_type(kind, value, table):
    Path("parts").mkdir()
    values = [[value, value], [value, None], [None, None]]
    for at, own in enumerate(values):
        part = pa.Table.from_pandas(table[:2]).append_column(
            "kept", pa.array(own, kind)
        )
        pyarrow.parquet.write_table(part, f"parts/{at}.parquet")
    fn.transform_file("encoder", "parts", "z", keep=["kept"])
    assert (
        len(
            {
                pyarrow.parquet.read_schema(path).field("kept").type
                for path in Path("z").iterdir()
            }
        )
        == 1
    )
    assert (
        polars.read_parquet("z")["kept"].to_list()
        == polars.read_parquet("parts")["kept"].to_list()
    )


def test_parquet_dates_and_decimals_read_as_their_text_does():
    text = pd.DataFrame(
        {"day": ["2020-03-01", None, "9999-12-31"], "pay": ["1.25", None, "30.50"]}
    )
    typed = pa.Table.from_pandas(text).cast(
        pa.schema({"day": pa.date32(), "pay": pa.decimal128(9, 2)})
    )
    pyarrow.parquet.write_table(typed, "in.parquet")
    found = read_table(Path("in.parquet"))
    for schema in (Schema.fit(found, {}, {}), Schema.fit(text, {}, {})):
        assert [column.kind for column in schema.columns] == ["date", "number"]
        np.testing.assert_array_equal(
            schema.read(found).numbers, schema.read(text).numbers
        )


def test_other_packings_are_read(table):
    table.to_parquet("in.parquet.gzip", compression="gzip")
    table.to_json("in.json", orient="records", lines=True)
    with pa.output_stream("in.csv.zst") as file:
        file.write(table.to_csv(index=False).encode())
    for name in ("in.parquet.gzip", "in.json", "in.csv.zst"):
        assert (
            read_table(Path(name)).skill.astype(float).tolist() == table.skill.tolist()
        )


def test_what_is_not_read_is_named(table):
    table.to_feather("in.feather")
    table.to_stata("in.dta")
    table.to_json("in.json", orient="records")
    table.to_pickle("in.bin")
    causes = {
        "in.feather": "Feather",
        "in.dta": "Stata",
        "in.json": "JSON array",
        "in.bin": "format that",
    }
    for name, cause in (
        causes | {"s3://bucket/in.parquet": "URL", "https://data.invalid/in.csv": "URL"}
    ).items():
        with pytest.raises(fn.InputError, match=cause):
            fn.transform_file("encoder", name, "z.csv")
    table.to_csv("in.csv")
    with pytest.raises(fn.InputError, match="URL"):
        fn.transform_file("encoder", "in.csv", "s3://bucket/z.csv")


@pytest.mark.parametrize("at", [12, 40, 500, 2000, -6])
def test_damage_anywhere_in_a_gzip_is_called_damage(at, table):
    packed = bytearray(gzip.compress(table.to_csv().encode()))
    packed[at] ^= 0xFF
    Path("in.csv.gz").write_bytes(packed)
    with pytest.raises(fn.InputError, match="damaged"):
        read_table(Path("in.csv.gz"))


@pytest.mark.parametrize("out", ["z.csv", "z"])
def test_an_output_never_appears_without_its_notice(out, table):
    Path("parts").mkdir()
    table.to_parquet("parts/0.parquet")
    data = "parts" if out == "z" else "parts/0.parquet"
    notice = Path(f"{out}.NOTICE.txt")
    notice.mkdir()
    with pytest.raises(fn.InputError, match="NOTICE"):
        fn.transform_file("encoder", data, out, keep=["person"])
    assert not Path(out).exists()
    notice.rmdir()
    fn.transform_file("encoder", data, out, keep=["person"])
    assert "person" in notice.read_text()
