"""The Individual Typology Angle (Gronowski's eq. 5.24) of faces and retinas."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from skimage.color import rgb2lab

from fairneck.data.images import for_each_image, image_sources, open_image
from fairneck.errors import InputError

# The thesis calls skin dark at or below these angles, on its own scale.
DARK_UP_TO = {"face": 28.0, "retina": 19.0}
_SIZE = 64
# Left, top, right and bottom, as shares of the image: cheeks and nose in an aligned face.
_FACE_PATCH = (0.35, 0.45, 0.65, 0.7)


def skin_tone(
    images: Any,
    kind: Literal["face", "retina"] = "face",
    scale: Literal["cie", "thesis"] = "cie",
) -> NDArray[np.float64]:
    """The angle in degrees per image; lower is darker. It also reflects lighting, so it is a proxy only.

    Args:
        images: Paths or a uint8 array. Faces must be aligned and centred, as in CelebA or UTKFace.
        scale: "cie" is the true angle. "thesis" applies the formula to 8-bit Lab, as the thesis's values do.
    """
    if kind not in DARK_UP_TO or scale not in ("cie", "thesis"):
        raise InputError(
            f"kind is 'face' or 'retina', and scale is 'cie' or 'thesis'; not {kind!r} and {scale!r}."
        )
    sources = image_sources(images)
    angles = np.full(len(sources), np.nan)

    def measure(row: int, source: Any) -> None:
        angles[row] = _angle(source, kind, scale)

    for_each_image(sources, measure)
    return angles


def _angle(source: Any, kind: str, scale: str) -> float:
    image = open_image(source, 2 * _SIZE)
    left, top, right, bottom = _FACE_PATCH if kind == "face" else (0, 0, 1, 1)
    box = (
        left * image.width,
        top * image.height,
        right * image.width,
        bottom * image.height,
    )
    side = _SIZE // 2 if kind == "face" else _SIZE
    lightness, _, yellowness = (
        rgb2lab(np.asarray(image.resize((side, side), box=box))).reshape(-1, 3).T
    )
    # A fundus photograph is a disc on black.
    used = lightness > (5 if kind == "retina" else -1)
    if not used.any():
        return np.nan
    if scale == "thesis":
        lightness, yellowness = 2.55 * lightness, yellowness + 128
    return float(
        np.degrees(
            np.arctan2(lightness[used].mean() - 50, abs(yellowness[used].mean()))
        )
    )
