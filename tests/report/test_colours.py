"""The themes, as they look without the cones for red, or those for green."""

import itertools
import re

import numpy as np
import pytest
from PIL import ImageColor

from harness import ROOT, SAMPLE, answer

# On linear RGB, by Machado, Oliveira and Fernandes (2009), at full severity.
VISIONS = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
LIGHT, DARK = (
    dict(re.findall(r"--([\w-]+): (#\w{6});", part))
    for part in (ROOT / "cli/report/page/theme.css").read_text().split('[data-theme="dark"]')
)
both_themes = pytest.mark.parametrize("theme", [LIGHT, DARK], ids=["light", "dark"])


def xyz(colour, vision="typical"):
    """As shares of white."""
    rgb = np.array(ImageColor.getrgb(colour)) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    return TO_XYZ @ np.clip(VISIONS[vision] @ linear, 0, 1) / TO_XYZ.sum(axis=1)


def difference(one, other, vision):
    """In CIELAB, where about 2 is just noticeable."""
    x, y, z = np.cbrt(xyz(one, vision)) - np.cbrt(xyz(other, vision))
    return np.linalg.norm([116 * y, 500 * (x - y), 200 * (y - z)])


@both_themes
def test_any_two_fills_are_told_apart(theme):
    fills = [*answer("explain", SAMPLE)["categories"], "outside", "cache"]
    for vision, (one, other) in itertools.product(VISIONS, itertools.combinations(fills, 2)):
        assert difference(theme[one], theme[other], vision) > 15, (vision, one, other)


def test_that_a_red_and_a_green_would_not_be():
    assert difference("#c83c28", "#648228", "typical") > 50
    assert difference("#c83c28", "#648228", "deuteranopia") < 15


@both_themes
def test_text_has_the_contrast_that_wcag_asks_for(theme):
    verdicts = ("fits", "close", "oom")
    grounds = ["page", "card", *(f"{one}-wash" for one in verdicts)]
    pairs = [*itertools.product(("text", "faint"), grounds)]
    pairs += [(one, ground) for one in verdicts for ground in ("card", f"{one}-wash")]
    for pair in pairs:
        darker, lighter = sorted(xyz(theme[name])[1] + 0.05 for name in pair)
        assert lighter / darker >= 4.5, pair
