"""A file as users save it reads as a clean one does, or the cause is named."""

import csv
import gzip

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from conftest import quick

import fairneck as fn
from fairneck.data.sample import gather
from fairneck.data.schema import Schema
from fairneck.io.files import Dialect, read_table, select
from fairneck.io.output import write_table

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "pay": RNG.uniform(500, 90_000, 60).round(2),
        "debt": np.where(np.arange(60) % 7 == 3, np.nan, RNG.integers(0, 9, 60)),
        "town": RNG.choice(["Köln", "New York, NY", "Lyon"], 60),
        "since": pd.Timestamp("2019-01-20")
        + pd.to_timedelta(RNG.integers(0, 900, 60), "D"),
    }
)
TEXT = CLEAN.to_csv(index=False)
SCHEMA = Schema.fit(CLEAN, {}, {})


def assert_same_input(table):
    for schema in (SCHEMA, Schema.fit(table, {}, {})):
        found = schema.read(table)
        expected = SCHEMA.read(CLEAN)
        np.testing.assert_allclose(found.numbers, expected.numbers, atol=1e-6)
        np.testing.assert_array_equal(found.codes, expected.codes)


def saved(tmp_path, text, name="table.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


def grouped(separators):
    return CLEAN.assign(
        pay=CLEAN.pay.map("{:,.2f}".format).str.translate(
            str.maketrans(",.", separators)
        )
    )


SAVINGS = {
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte order mark and CRLF": "\N{BYTE ORDER MARK}" + TEXT.replace("\n", "\r\n"),
    "spaces after separators": CLEAN.to_csv(index=False, sep="|")
    .replace("New York, NY", '"New York, NY"')
    .replace("|", ", "),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + TEXT.replace("\n", "\n\n,,,\n", 3) + "\n \n",
    "title": "Staff, as of May\n\n" + TEXT,
    "padded title": "Staff,,,\n,,,\n" + TEXT,
    "separator at the end": TEXT.replace("\n", ",\n"),
    "header repeated": TEXT.replace("\n", "\npay,debt,town,since\n", 2),
    "thousands": grouped(",.").to_csv(index=False),
    "continental thousands": grouped(".,").to_csv(index=False, sep=";", decimal=","),
    "n/a": CLEAN.to_csv(index=False, na_rep="n/a"),
    "question marks": CLEAN.to_csv(index=False, na_rep="?"),
    "day first": CLEAN.to_csv(index=False, date_format="%d/%m/%Y"),
    "month first": CLEAN.to_csv(index=False, date_format="%m/%d/%Y"),
    "month names": CLEAN.to_csv(index=False, date_format="%d %b %Y"),
    "as SAS writes dates": CLEAN.to_csv(index=False, date_format="%d%b%Y"),
    "long dates": CLEAN.to_csv(index=False, date_format="%A, %B %d, %Y"),
    "upper case": TEXT.upper(),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_other_savings_give_the_same_model_input(name, tmp_path):
    assert_same_input(read_table(saved(tmp_path, SAVINGS[name])))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", CLEAN.to_parquet),
        ("t.csv.gz", lambda path: CLEAN.to_csv(path, index=False)),
        ("t.tsv.bz2", lambda path: CLEAN.to_csv(path, index=False, sep="\t")),
        ("t.csv.zip", lambda path: CLEAN.to_csv(path, index=False)),
        ("t.xlsx", lambda path: CLEAN.to_excel(path, index=False, startrow=2)),
        (
            "t.jsonl",
            lambda path: CLEAN.to_json(
                path, orient="records", lines=True, date_format="iso"
            ),
        ),
    ],
)
def test_other_formats(name, write, tmp_path):
    write(tmp_path / name)
    assert_same_input(read_table(tmp_path / name))


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        pa.Table.from_pandas,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(object),
    ],
)
def test_other_frames(convert):
    assert_same_input(gather(convert(CLEAN)).X)


@pytest.mark.parametrize("space", [" ", "\t", "\N{NO-BREAK SPACE}"])
def test_one_padded_cell_among_many_is_stripped(space, tmp_path):
    text = "a,b\n" + "1,x\n" * 99 + f"2{space},y\n"
    assert set(read_table(saved(tmp_path, text)).a) == {"1", "2"}


def test_options_for_what_a_file_cannot_say(tmp_path):
    assert_same_input(
        read_table(saved(tmp_path, TEXT, encoding="cp1252"), Dialect(encoding="cp1252"))
    )
    headless = saved(tmp_path, CLEAN.to_csv(index=False, header=False))
    assert_same_input(read_table(headless, Dialect(names=list(CLEAN))))
    assert read_table(headless, Dialect(names=[])).shape == CLEAN.shape
    doubtful = saved(tmp_path, "a;b\n1.234;x\n2.500;y\n")
    assert [read_table(doubtful, Dialect(decimal=mark)).a.iloc[0] for mark in ".,"] == [
        "1.234",
        "1234",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("cp1252"), "--encoding"),
        (TEXT.encode("utf-16"), "--encoding"),
        (TEXT.encode("utf-16-le"), "--encoding"),
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"a,b,c\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cell"),
        (b"a,b,c\n1,2,3\n4,5,6,7\n6,7,8\n", "row 3 has 4 cell"),
        (b'a,b,c\n1,2,3\n4,5,"6\n6,7,8\n', "quote"),
        (b"a,A \n1,2\n", "More than one column"),
        (b"a;b\n1.234;x\n2.500;y\n", "--decimal"),
        (
            TEXT.replace("\n", "\n#DIV/0!,1,Lyon,2020-01-01\n", 1).encode(),
            r"'pay', row 2: '#DIV/0!'.*--type",
        ),
        (
            TEXT.replace("\n", "\n5,two,Lyon,2020-01-01\n", 1).encode(),
            r"'debt', row 2: 'two'",
        ),
        (
            TEXT.replace("\n", "\n5,2,Lyon,soon\n", 1).encode(),
            r"'since', row 2: 'soon'",
        ),
        (b"a,b\n1,01/02/2024\n2,03/04/2024\n", r"may be %d/%m/%Y or %m/%d/%Y.*--type"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(fn.InputError, match=message):
        Schema.fit(read_table(tmp_path / "table.csv"), {}, {})


@pytest.mark.parametrize(
    "spelling", ["%b. %d, %Y", "%d. %m. %Y", "%d/%m/%Y, %H:%M", "%Y年%m月%d日", "%c"]
)
def test_dates_in_a_rare_spelling_ask_for_their_format(spelling):
    table = CLEAN.assign(since=CLEAN.since.dt.strftime(spelling))
    with pytest.raises(fn.InputError, match=r"'since'.*give their format"):
        Schema.fit(table, {}, {})
    found = Schema.fit(table, {}, {"since": spelling}).read(table)
    np.testing.assert_array_equal(found.numbers, SCHEMA.read(CLEAN).numbers)


def test_a_title_as_wide_as_the_table_is_named(tmp_path):
    table = read_table(saved(tmp_path, "Staff, Acme, Lyon, May\n\n" + TEXT))
    with pytest.raises(fn.InputError, match=r"'Staff'.*title"):
        select(table, ["pay"])
    with pytest.raises(fn.InputError, match=r"'Staff'.*title"):
        SCHEMA.read(table)


def test_an_unknown_encoding_is_named(tmp_path):
    with pytest.raises(fn.InputError, match="unknown encoding: ansi-8"):
        read_table(saved(tmp_path, TEXT), Dialect(encoding="ansi-8"))


def test_nullable_numbers_are_written_to_an_array_as_numbers(tmp_path):
    table = CLEAN[["pay", "debt"]]
    write_table(table.astype("Float64"), tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), table)


@pytest.mark.parametrize(
    "name",
    ["t.parquet", "t.xlsx", "t.npy", "t.jsonl", "t.csv.gz", "t.csv.zip", "t.csv.xz"],
)
def test_a_damaged_file_is_an_input_error(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(TEXT.encode())[:200])
    with pytest.raises(fn.InputError, match=name):
        read_table(tmp_path / name)


def test_several_sheets_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        CLEAN[:5].to_excel(book, sheet_name="Old", index=False)
        CLEAN.to_excel(book, sheet_name="New", index=False)
    with pytest.raises(fn.InputError, match="--sheet"):
        read_table(tmp_path / "book.xlsx")
    assert_same_input(read_table(tmp_path / "book.xlsx", Dialect(sheet="new")))


def test_the_raw_adult_files_equal_the_packaged_ones(shared):
    for name, split in (("adult.data", "train"), ("adult.test", "test")):
        packaged = fn.load_adult(split)
        raw = read_table(shared / "adult" / name, Dialect(names=list(packaged)))
        schema = Schema.fit(packaged, {}, {})
        np.testing.assert_array_equal(
            schema.read(raw).words(), schema.read(packaged).words()
        )


def test_the_user_can_state_a_type():
    table = pd.DataFrame(
        {
            "zip": [10115, 75001, 10115, 90210] * 5,
            "day": ["01/02/2024", "03/04/2024"] * 10,
        }
    )
    table["wait"] = pd.to_timedelta(np.arange(20) // 2, "h")
    encoder = quick(fn.VIB(), column_types={"ZIP": "category", "day": "%d/%m/%Y"}).fit(
        table, np.arange(20) % 3
    )
    assert encoder.columns_ == {
        "zip": "category",
        "day": "date: %d/%m/%Y",
        "wait": "number",
    }


def test_transform_takes_reordered_and_extra_columns_and_counts_drift(encoder, people):
    X = people[0][:100]
    arguments = {"ids": range(100), "key": bytes(32)}
    np.testing.assert_array_equal(
        encoder.transform(X.iloc[:, ::-1].assign(extra=1), **arguments),
        encoder.transform(X, **arguments),
    )
    with pytest.raises(fn.InputError, match="'proxy'"):
        encoder.transform(X.drop(columns="proxy"))
    drifted = X.assign(
        job=X.job.mask(X.index < 7, "pilot"), skill=X.skill.mask(X.index < 3, 1e300)
    )
    with pytest.warns(
        fn.FairneckWarning, match="'skill' has 3 far out of range; 'job' has 7 unseen"
    ):
        assert np.isfinite(encoder.transform(drifted)).all()


def test_limits_are_refused_quickly(people):
    X, y, _ = people
    with pytest.raises(fn.InputError, match="limit is 20,000"):
        quick(fn.VIB()).fit(np.zeros((20, 20_001)), np.arange(20) % 2)
    with pytest.raises(fn.InputError, match="limit is 200"):
        quick().fit(X, y, sensitive_features=[f"g{at}" for at in range(len(y))])
    with pytest.raises(fn.InputError, match="1,024"):
        quick(image_size=50_000).fit(np.zeros((20, 8, 8), np.uint8), np.arange(20) % 2)


def test_written_text_cannot_become_a_formula(tmp_path):
    write_table(
        pd.DataFrame({"=name": ["=1+1", "@x", "-2+3", "-5", "plain"], "z": -1.5}),
        tmp_path / "out.csv",
    )
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["'=name"].tolist() == ["'=1+1", "'@x", "'-2+3", "-5", "plain"]
    assert (written.z == -1.5).all()
