import json
import random
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from conftest import quick

import fairneck as fn
from fairneck.models import model_file


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), safetensors.numpy.load_file(path)


def rewrite(path, header, arrays):
    """With a checksum that matches, as someone who edits the file on purpose would."""
    safetensors.numpy.save_file(
        arrays, path, header | {"sha256": model_file.checksum(header["model"], arrays)}
    )


def test_another_process_gets_the_same_answers(classifier, people, tmp_path):
    classifier.save(tmp_path / "model")
    people[0].to_csv(tmp_path / "rows.csv", index=False)
    code = (
        "import fairneck, pandas; "
        "print(*fairneck.load('model').predict(pandas.read_csv('rows.csv')))"
    )
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    assert list(map(int, found)) == classifier.predict(people[0]).tolist()


def test_settings_and_certificate_survive(budgeted, people, tmp_path):
    X, y, s = people
    nested = quick(
        fn.AD(base=fn.RFIB(alpha=np.float64(0.5))),
        hidden=(7, 5),
        column_types={"hours": "number"},
    ).fit(X, y, sensitive_features=s)
    for model in (budgeted, nested):
        model.save(tmp_path / "model")
        loaded = fn.load(tmp_path / "model")
        assert loaded.get_params() == model.get_params()
        assert repr(loaded.certificate_) == repr(model.certificate_)
        assert loaded.n_fitted_rows_ == model.n_fitted_rows_


def test_truncated_altered_and_foreign_files_get_a_clear_error(budgeted, tmp_path):
    budgeted.save(path := tmp_path / "model")
    whole, rng = path.read_bytes(), random.Random(0)
    contents = [
        b"",
        whole[:5],
        whole[:-1],
        whole + b"0",
        b"\xff" * 64,
        safetensors.numpy.save({"a": np.zeros(1)}),
    ]
    for at in rng.sample(range(len(whole)), 60):
        contents.append(whole[:at] + bytes([whole[at] ^ 0x15]) + whole[at + 1 :])
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(fn.InputError, match=r"damaged|version"):
            fn.load(path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.truncate(model_file.MAX_BYTES + 1)
    with pytest.raises(fn.InputError, match="over 8 GB"):
        fn.load(tmp_path / "model")


def test_a_newer_file_asks_for_an_upgrade(encoder, tmp_path):
    encoder.save(path := tmp_path / "model")
    header, arrays = parts(path)
    rewrite(path, header | {"version": "3"}, arrays)
    with pytest.raises(fn.InputError, match="Upgrade"):
        fn.load(path)


@pytest.mark.parametrize("name", ["encoder", "budgeted", "classifier"])
def test_a_file_with_nonsense_inside_is_refused_or_works(
    name, request, people, tmp_path
):
    request.getfixturevalue(name).save(path := tmp_path / "model")
    (header, arrays), rng, refused = parts(path), random.Random(0), 0

    def places(node):
        for key in (
            node
            if isinstance(node, dict)
            else range(min(3, len(node)))
            if isinstance(node, list)
            else ()
        ):
            yield node, key
            yield from places(node[key])

    for _ in range(250):
        model = json.loads(header["model"])
        node, key = rng.choice(list(places(model)))
        node[key] = rng.choice(
            [
                None,
                -1,
                0,
                10**11,
                "0",
                "os.system",
                [],
                [10**11],
                {},
                {"record": "scorer"},
                1.5,
            ]
        )
        rewrite(path, header | {"model": json.dumps(model)}, arrays)
        try:
            loaded = fn.load(path)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("warnings.warn", lambda *_, **__: None)
                assert np.isfinite(
                    (loaded.predict_proba if loaded.decides else loaded.transform)(
                        people[0][:20]
                    )
                ).all()
        except fn.InputError:
            refused += 1
    assert refused > 100


def test_a_kill_during_save_leaves_the_old_file_whole(encoder, budgeted, tmp_path):
    encoder.save(tmp_path / "old")
    budgeted.save(tmp_path / "new")
    before = (tmp_path / "old").read_bytes()
    code = (
        "import os, fairneck; os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "fairneck.load('new').save('old')"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode in (
        9,
        -9,
    )
    assert (tmp_path / "old").read_bytes() == before
