"""A column is read as the same thing, whatever its container or its batch."""

import numpy as np
import pandas as pd
import pytest
from conftest import quick

import fairneck as fn
from fairneck.data.copies import withheld_columns
from fairneck.data.roles import Roles
from fairneck.data.sample import gather
from fairneck.data.variables import UNKNOWN, Variable


def test_a_target_with_no_name_is_not_the_column_named_0(people):
    X, y, s = people
    X = X.set_axis(["0", "1", "2", "3"], axis=1)
    assert withheld_columns(gather(X, y.to_numpy(), s.to_numpy())) == {}


@pytest.mark.parametrize("dtype", [float, "string"])
def test_a_rescaled_target_is_withheld_as_numbers_or_as_text(dtype):
    pay, age = np.random.default_rng(0).uniform(1e3, 9e4, (2, 200)).round()
    X = pd.DataFrame({"age": age, "thousands": pay / 1000}).astype(dtype)
    y = pd.Series(pay, name="pay").astype(dtype)
    assert withheld_columns(gather(X, y)) == {1: "copies the target"}


def test_series_in_a_dict_are_paired_by_their_index(people):
    X, y, s = people
    shuffled = s.sample(frac=1, random_state=0)
    assert gather(X, y, {"sex": shuffled}).sensitive.sex.equals(s)
    assert gather({"job": X.job}, y, shuffled).sensitive.sex.equals(s)
    mixed = {"job": X.job.to_numpy(), "sex": shuffled}
    with pytest.raises(fn.InputError, match="index"):
        gather(X, y, mixed)


def test_a_rare_word_among_numbers_is_a_group_if_the_user_says_so():
    s = pd.Series(["0", "1"] * 100 + ["other", "NA"], name="band")
    sample = gather(np.zeros((len(s), 1)), sensitive=s)
    with pytest.raises(fn.InputError, match="band=category"):
        Roles.fit(sample)
    groups = Roles.fit(sample, {"band": "category"}).sensitive.groups(sample.sensitive)
    assert groups.sizes.tolist() == [100, 100, 1]
    assert groups.n_unknown == 1


@pytest.mark.parametrize(
    ("cells", "codes"),
    [(["0", "1", "3+", "NA"], [0, 1, 2, 3]), (["0", "1", "NA"], [0, 1, UNKNOWN])],
)
def test_a_rows_group_does_not_depend_on_the_rows_beside_it(cells, codes):
    variable = Variable.of_labels(pd.Series(cells * 40))
    for cell, code in zip(cells, codes, strict=True):
        assert variable.codes(pd.Series([cell])).tolist() == [code]
        assert variable.codes(pd.Series(["0", "1", cell])).tolist() == [0, 1, code]


@pytest.mark.filterwarnings("ignore:.*collapsed")
def test_a_first_row_is_not_lost_as_the_header_of_an_array(people, run, tmp_path):
    X = people[0][["skill", "proxy"]][:200].to_numpy()
    quick(fn.VIB(), max_epochs=1).fit(X, people[1][:200]).save(tmp_path / "model")
    np.savetxt(tmp_path / "in.csv", X, delimiter=",")
    words = ["transform", tmp_path / "model", tmp_path / "in.csv"]
    code, _, errors = run(*words, "--out", tmp_path / "z.npy")
    assert code == 2
    assert "--no-header" in errors
    assert run(*words, "--out", tmp_path / "z.npy", "--no-header")[0] == 0
    assert len(np.load(tmp_path / "z.npy")) == 200
