"""Fine-tuning beside a plain loop that decodes its JPEGs every epoch, and the choice of the default backbone."""

from unittest import mock

import pandas as pd
import timm
from torchvision import transforms

import fairneck as fn
from benchmarks.common import timed
from benchmarks.peers import PlainRFIB, Rows, train_plainly
from fairneck.networks import backbone
from fairneck.training import published


def fine_tuning(data, n_images=384, epochs=2):
    """ResNet-50 at 128 pixels and batch 64. The whole call also loads, decodes and embeds once."""
    table = pd.read_csv(data / "celeba/train.csv")[:n_images]
    paths, name = [data / "celeba" / file for file in table.file], "resnet50.a1_in1k"
    steps = [
        transforms.Resize(128),
        transforms.CenterCrop(128),
        transforms.ToTensor(),
        transforms.Normalize(0.45, 0.225),
    ]
    rows = Rows(paths, table.old.to_numpy(), table.dark_skin.to_numpy(), transforms.Compose(steps))
    peer = PlainRFIB(timm.create_model(name, pretrained=True, num_classes=0), 2048, 32, alpha=0.3)
    theirs = timed(train_plainly, peer, rows, 64, epochs, 1e-3)[0]
    encoder = fn.FairEncoder(
        fn.RFIB(),
        backbone=name,
        image_size=128,
        fine_tune=True,
        batch_size=64,
        max_epochs=epochs,
        patience=None,
        progress=False,
    )
    train, loops = published.train, []

    def timed_train(*arguments, **named):
        loops.append(timed(train, *arguments, **named))
        return loops[-1][1]

    for precision, gains in {"as detected": backbone._gains_from_bfloat16, "float32": lambda _: False}.items():
        with (
            mock.patch.object(backbone, "_gains_from_bfloat16", gains),
            mock.patch.object(published, "train", timed_train),
        ):
            whole = timed(encoder.fit, paths, table.old, sensitive_features=table.dark_skin)[0]
        yield {
            "precision": precision,
            "their images/s": n_images * epochs / theirs,
            "speed-up": theirs / loops[-1][0],
            "whole call": theirs / whole,
        }


def backbones(data):
    """Accuracy on a fifth of the training rows; the test rows are not used."""
    for name in (backbone.DEFAULT_BACKBONE, "resnet50.a1_in1k", "resnet18.a1_in1k"):
        row = {"backbone": name}
        for folder, target in (("utkface", "gender"), ("celeba", "old")):
            table = pd.read_csv(data / folder / "train.csv").sample(2000, random_state=0)
            paths = [data / folder / file for file in table.file]
            seconds, model = timed(
                fn.FairClassifier(backbone=name, random_state=0, progress=False).fit, paths[400:], table[target][400:]
            )
            row |= {
                f"{folder} {target}": model.score(paths[:400], table[target][:400]),
                "fitted images/s": 1600 / seconds,
            }
        yield row


PARTS = [fine_tuning, backbones]
