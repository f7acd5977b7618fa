"""Save one small model of every kind, with its answers.

Usage: `python tests/releases/pin.py FOLDER`.

Run it once for each release, with that release installed. `test_releases.py` then holds
every later version to those answers. It uses the public interface alone.
"""

import contextlib
import json
import sys
import tempfile
import warnings
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

import fairneck as fn

KEY = bytes(range(32))
N_ANSWERS = 40


def make_rows(n_rows, seed):
    """Every kind of column, with gaps and rare categories."""
    rng = np.random.default_rng(seed)
    is_male = rng.random(n_rows) < 0.6
    skill = rng.normal(size=n_rows)
    merit = 2 * skill + is_male + rng.logistic(size=n_rows) / 2
    return pd.DataFrame(
        {
            "skill": skill,
            "proxy": (2 * is_male + rng.normal(size=n_rows)).round(3),
            "hours": np.where(
                rng.random(n_rows) < 0.1, np.nan, rng.integers(10, 60, n_rows)
            ),
            "job": rng.choice(
                ["Trade", "office", "care", "pilot"], n_rows, p=[0.4, 0.3, 0.299, 0.001]
            ),
            "union": rng.random(n_rows) < 0.3 + 0.2 * (skill > 0),
            "since": (
                pd.Timestamp("2015-01-01")
                + pd.to_timedelta(rng.integers(0, 3000, n_rows), "D")
            ).astype(str),
            "sex": np.where(is_male, "m", "f"),
            "age": rng.integers(18, 70, n_rows),
            "hired": np.where(merit > 0.5, "Yes", "no"),
            "grade": np.digitize(merit, [-0.5, 1.5]),
            "merit": merit.round(3),
        }
    )


def make_images(n_images, seed):
    rng = np.random.default_rng(seed)
    is_up, is_dark = rng.random((2, n_images)) < 0.5
    halves = 70 * (is_up[:, None] == (np.arange(16) < 8))
    tones = np.where(is_dark, 30, 130)
    pixels = (
        halves[:, :, None, None]
        + tones[:, None, None, None]
        + rng.normal(0, 12, (n_images, 16, 16, 3))
    )
    return (
        pixels.clip(0, 255).astype(np.uint8),
        is_up,
        np.where(is_dark, "dark", "light"),
    )


def features(rows, name):
    """X for the model of this name."""
    if "embedding" in name:
        numbers = rows[["skill", "proxy"]].to_numpy()
        return (
            np.sin(numbers @ np.linspace(-1, 1, 48).reshape(2, 24) + np.arange(24))
            .round(4)
            .astype(np.float32)
        )
    return rows[["skill", "proxy", "hours", "job", "union", "since"]]


def answers(name, model, rows, images):
    """What the model returns, as lists."""
    X = images if "images" in name else features(rows, name)
    if isinstance(model, fn.FairClassifier):
        return {
            "predict": model.predict(X).tolist(),
            "predict_proba": model.predict_proba(X).tolist(),
        }
    sensitive = rows[["sex", "age"]] if model.reads_sensitive_ else None
    found = {
        "transform": model.transform(
            X, sensitive_features=sensitive, ids=range(len(X)), key=KEY
        ).tolist()
    }
    if "decoder" in name:
        found["decode"] = (
            model.decode(found["transform"][:1], private_features="dark")
            .ravel()
            .tolist()
        )
        found["generate"] = (
            model.generate(1, private_features="light", random_state=0).ravel().tolist()
        )
    return found


def fit_table_models():
    rows = make_rows(1500, seed=0)
    sex = {"sensitive_features": rows.sex}
    cfb = fn.CFB().terms()
    jobs = {
        "encoder_on_scores": (fn.Budget(0.3), "hired", sex),
        "encoder_on_scores_of_a_number": (
            fn.Budget("lowest"),
            "merit",
            sex | {"private_features": rows.age},
        ),
        "encoder_on_features": (
            fn.RFIB(alpha=1.5, gamma=2),
            "hired",
            sex | {"ids": np.arange(1500) // 2},
        ),
        "encoder_on_embedding": (fn.RFPIB(), "hired", sex),
        "encoder_with_additive_noise": (replace(cfb, noise="additive"), "hired", sex),
        "encoder_with_propagated_noise": (
            replace(cfb, noise="propagated", pseudo_inputs=3),
            "grade",
            sex,
        ),
        "encoder_reading_s": (
            fn.VFIB(),
            "hired",
            {"sensitive_features": rows[["sex", "age"]]},
        ),
        "encoder_with_no_target": (
            fn.Budget(attacker_accuracy=0.7),
            None,
            {"private_features": rows.sex},
        ),
        "classifier_on_scores": (fn.Budget(0.3), "hired", sex),
        "classifier_of_three_classes": (fn.Budget("lowest", "lowest"), "grade", sex),
        "classifier_hiding": (
            fn.Budget(attacker_accuracy=0.66),
            "hired",
            {"private_features": rows.sex},
        ),
        "classifier_on_embedding": (fn.Budget(0.3), "hired", sex),
        "classifier_on_z": (fn.AD(base=fn.CEB()), "hired", sex),
    }
    for name, (objective, target, roles) in jobs.items():
        model = (fn.FairClassifier if "classifier" in name else fn.FairEncoder)(
            objective, random_state=0
        )
        if not isinstance(objective, fn.Budget):
            model.set_params(
                hidden=(8,),
                latent_dim=3,
                max_epochs=5,
                learning_rate=0.02,
                certify_fraction=0.2,
            )
        yield (
            name,
            model.fit(
                features(rows, name), None if target is None else rows[target], **roles
            ),
        )


def fit_image_models(folder):
    import timm
    from safetensors.torch import save_file

    images, is_up, tone = make_images(400, seed=0)
    sizes = {
        "embed_dim": 8,
        "depth": 1,
        "num_heads": 1,
        "patch_size": 8,
        "img_size": 16,
    }
    network = timm.create_model("test_vit", **sizes)
    configuration = {
        "architecture": "test_vit",
        "model_args": sizes,
        "pretrained_cfg": network.pretrained_cfg,
    }
    (folder / "config.json").write_text(json.dumps(configuration))
    save_file(network.state_dict(), folder / "model.safetensors")
    small = {"hidden": (4,), "latent_dim": 2, "max_epochs": 3, "random_state": 0}
    models = {
        "encoder_of_images_with_decoder": fn.FairEncoder(
            fn.RFPIB(), backbone="pixels", image_size=8, **small
        ),
        "encoder_of_images_fine_tuned": fn.FairEncoder(
            fn.CFB(), backbone=".", image_size=16, fine_tune=True, **small
        ),
        "classifier_of_images": fn.FairClassifier(
            fn.Budget("lowest"), backbone="pixels", image_size=8, random_state=0
        ),
    }
    for name, model in models.items():
        yield name, model.fit(images, is_up, sensitive_features=tone)


def main(out):
    warnings.simplefilter("ignore")
    out.mkdir(parents=True)
    make_rows(N_ANSWERS, seed=1).to_parquet(out / "rows.parquet")
    np.save(out / "images.npy", make_images(8, seed=1)[0])
    rows, images = pd.read_parquet(out / "rows.parquet"), np.load(out / "images.npy")
    pinned = {}
    # A model records its backbone's folder, so that folder is the current one.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, model in [*fit_table_models(), *fit_image_models(Path())]:
            model.save(out / f"{name}.fairneck")
            pinned[name] = {
                "answers": answers(name, model, rows, images),
                "objective": repr(model.objective),
                "columns": model.columns_,
                "n_fitted_rows": model.n_fitted_rows_,
                "certificate": model.certificate_ and asdict(model.certificate_),
            }
    lines = [
        f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in pinned.items()
    ]
    (out / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
