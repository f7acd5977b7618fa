"""The order of an output's rows never gives an attribute away."""

import numpy as np
import pandas as pd
import pytest
from conftest import quick

import fairneck as fn
from fairneck.data import row_order
from fairneck.io import files, shuffling

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the certificate")
KEY = bytes(range(32))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encoder):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 20_000)
    monkeypatch.setattr(shuffling, "_BATCH_BYTES", 500)
    monkeypatch.setattr(shuffling, "_N_PILES", 3)
    monkeypatch.chdir(tmp_path)
    encoder.save("encoder")
    (tmp_path / "key").write_bytes(KEY)


@pytest.fixture
def table(people):
    return pd.concat(people, axis=1).rename_axis("id").reset_index()


def in_turns(table, n_rows):
    return table.iloc[
        np.lexsort([table.sex, table.groupby("sex").cumcount() // n_rows])
    ][:1400]


ORDERS = {
    "sorted": lambda table: table.sort_values("sex"),
    "few rows": lambda table: table[:50].sort_values("sex"),
    "spelt otherwise": lambda table: table.sort_values("sex").replace(
        {"sex": {"m": "1", "f": "2"}}
    ),
    "blocks": lambda table: in_turns(table, 37),
    "alternating": lambda table: in_turns(table, 1),
    "in pairs": lambda table: in_turns(table, 2),
    "by a proxy": lambda table: table.sort_values("proxy"),
    "within another column": lambda table: table.sort_values(["hours", "sex"]),
    "at the end only": lambda table: pd.concat(
        [table[:1700], table[1700:].sort_values("sex")]
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_telling_order_is_refused_and_leaves_nothing(name, table, tmp_path):
    ORDERS[name](table).to_csv("in.csv", index=False)
    with pytest.raises(fn.InputError, match=r"follows 'sex'.*--shuffle"):
        fn.transform_file("encoder", "in.csv", "new/z.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "encoder",
        "in.csv",
        "key",
    ]


def test_keeping_one_column_allows_its_order_and_no_other(table):
    table.sort_values("sex", kind="stable").to_csv("in.csv", index=False)
    assert fn.transform_file("encoder", "in.csv", "z.csv", keep=["SEX"]) == len(table)
    table.sort_values(["sex", "hired"]).to_csv("in.csv", index=False)
    with pytest.raises(fn.InputError, match="follows 'hired'"):
        fn.transform_file("encoder", "in.csv", "z.csv", keep=["sex"])


def test_every_attribute_is_watched(table):
    rng = np.random.default_rng(5)
    table = table.assign(
        age=rng.uniform(18, 80, len(table)), urban=rng.random(len(table)) < 0.5
    )
    attributes = {
        "sensitive_features": table[["sex", "urban"]],
        "private_features": table.age,
    }
    quick(fn.RFPIB(), max_epochs=1).fit(
        table[["skill", "proxy"]], table.hired, **attributes
    ).save("several")
    balanced = table.groupby(["sex", "urban"]).head(300).sample(frac=1, random_state=0)
    by_both = balanced.iloc[
        np.argsort((balanced.sex == "m") ^ balanced.urban, kind="stable")
    ]
    for name, rows in {
        "'age'": table.sort_values("age"),
        "'sex' with 'urban'": by_both,
    }.items():
        rows.to_parquet("in.parquet")
        with pytest.raises(fn.InputError, match=f"follows {name}"):
            fn.transform_file("several", "in.parquet", "z.csv")


def test_an_order_is_seen_across_windows_and_parts(table, tmp_path, monkeypatch):
    monkeypatch.setattr(row_order, "_WINDOW", 100)
    (tmp_path / "parts").mkdir()
    for sex, rows in table.groupby("sex"):
        rows[:700].to_parquet(f"parts/{sex}.parquet")
    with pytest.raises(fn.InputError, match="follows 'sex'"):
        fn.transform_file("encoder", "parts", "z")


def test_parts_split_by_a_proxy_are_refused(table):
    table.to_parquet("parts", partition_cols=["job"])
    with pytest.raises(fn.InputError, match="follows 'sex'"):
        fn.transform_file("encoder", "parts", "z")


def test_the_rows_of_one_person_count_once(table):
    table[:200].loc[np.arange(200).repeat(12)].to_csv("in.csv", index=False)
    assert (
        fn.transform_file("encoder", "in.csv", "z.csv", id_column="id", key_file="key")
        == 2400
    )


def test_random_and_tiny_tables_pass():
    rng = np.random.default_rng(0)
    for n_rows in [0, 1, 2, 30, 300, 5000] * 30:
        shares = rng.dirichlet(np.full(rng.integers(2, 6), 0.3))
        assert not row_order.is_patterned(rng.choice(len(shares), n_rows, p=shares))
    assert not row_order.is_patterned(np.arange(2).repeat(10))


@pytest.mark.parametrize("data", ["in.csv", "parts"])
def test_shuffled_rows_keep_their_columns_and_lose_their_order(
    data, table, encoder, tmp_path
):
    table = table[:300]
    table.sort_values("sex").to_csv("in.csv", index=False)
    table.to_parquet("parts", partition_cols=["sex"])
    orders = []
    for out in ("a.parquet", "b.parquet"):
        fn.transform_file(
            "encoder",
            data,
            out,
            keep=["id"],
            shuffle=True,
            id_column="id",
            key_file="key",
        )
        written = pd.read_parquet(out)
        rows = table.loc[written.pop("id").astype(int)]
        assert sorted(rows.id) == table.id.tolist()
        np.testing.assert_allclose(
            written, encoder.transform(rows, ids=rows.id, key=KEY), rtol=1e-5, atol=1e-6
        )
        assert not row_order.is_patterned(pd.factorize(rows.sex)[0])
        orders.append(rows.id.tolist())
    assert orders[0] != orders[1]
    assert not list(tmp_path.rglob(".*"))
