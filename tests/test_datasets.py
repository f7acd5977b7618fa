import functools
import http.server
import threading

import numpy as np
import pandas as pd
import pytest

import fairneck as fn
from fairneck import datasets


def test_the_publishers_folders(shared):
    celeba = datasets.load_celeba(shared / "celeba")
    own = pd.read_csv(shared / "celeba/test.csv")
    both = own.assign(file=[str(shared / "celeba" / name) for name in own.file]).merge(
        celeba, on="file"
    )
    assert len(both) == len(own)
    assert (both.old_x == both.old_y).all()
    assert (both.female_x == both.female_y).all()
    assert celeba[["person", "partition"]].notna().all(axis=None)
    utkface = datasets.load_utkface(shared / "utkface")
    assert (utkface.black & (utkface.gender == "female")).sum() == 1950
    assert datasets.load_fairface(shared / "fairface").black.sum() == 1556
    eyepacs = datasets.load_eyepacs(shared / "eyepacs")
    assert eyepacs.groupby("person").size().max() == 2
    assert (eyepacs.referable == (eyepacs.level > 1)).all()


@pytest.mark.parametrize(
    "load",
    [
        datasets.load_celeba,
        datasets.load_fairface,
        datasets.load_eyepacs,
        datasets.load_utkface,
    ],
)
def test_a_wrong_folder_says_what_it_lacks(load, tmp_path):
    with pytest.raises(fn.InputError, match="has no"):
        load(tmp_path)


def test_a_face_in_several_of_utkfaces_archives_is_listed_once(tmp_path):
    crops = ["UTKFace/25_0_1_2017.jpg.chip.jpg", "UTKFace/60_1_0_2017.jpg.chip.jpg"]
    uncropped = "part1/30_1_2_2016.jpg"
    copies = [
        "A/25_0_1_2017.jpg",
        "crop_part1/25_0_1_2017.jpg.chip.jpg",
        "__MACOSX/._60_1_0_2017.jpg.chip.jpg",
    ]
    for name in [*crops, uncropped, *copies]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    table = datasets.load_utkface(tmp_path).sort_values("age")
    assert table.age.tolist() == [25, 30, 60]
    assert table.file.str.endswith(".chip.jpg").tolist() == [True, False, True]


def test_black_and_white_mnist(shared):
    images, digits, inverted = datasets.load_black_and_white_mnist(
        "train", shared / "mnist"
    )
    assert images.shape == (12_089, 28, 28)
    np.testing.assert_allclose(
        [inverted[digits == each].mean() for each in (2, 3)], [0.7, 0.3], atol=1e-3
    )
    assert ((images[:, 0, 0] == 255) == inverted).all()


def test_mnist_is_downloaded_and_checked(shared, tmp_path, monkeypatch):
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=shared / "mnist"
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            datasets, "MNIST_ADDRESS", f"http://127.0.0.1:{server.server_port}/"
        )
        monkeypatch.setattr(datasets.pooch, "os_cache", lambda _: tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert datasets.load_mnist("test")[0].shape == (10_000, 28, 28)
        server.shutdown()
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(b"spoilt")
    with pytest.raises(fn.InputError, match="checksum"):
        datasets.load_mnist("test")


def test_the_split_has_a_missing_cell_a_balanced_test_set_and_no_shared_person():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "old": rng.integers(0, 2, 3000),
            "dark": rng.random(3000) < 0.3,
            "who": rng.integers(0, 900, 3000),
        }
    )
    arguments = {"train_per_cell": {(1, False): 200}, "person": "who"}
    train, test = datasets.missing_subgroup_split(
        table, "old", "dark", (1, True), test_per_cell=50, **arguments
    )
    assert test.groupby(["old", "dark"]).size().tolist() == [50] * 4
    assert test.who.is_unique
    assert not set(train.who) & set(test.who)
    assert (1, True) not in train.groupby(["old", "dark"]).size()
    assert train.groupby(["old", "dark"]).size()[1, False] == 200
    with pytest.raises(fn.InputError, match="Lower test_per_cell"):
        datasets.missing_subgroup_split(
            table, "old", "dark", (1, True), test_per_cell=500, **arguments
        )
