"""A small data set of coloured boxes, laid out as YOLO's trainers expect it."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

CLASSES = ("red", "green", "blue")


def write_data_set(folder, images, size):
    folder, draw = Path(folder).resolve(), random.Random(0)
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for number in range(images):
        image, lines = Image.new("RGB", (size, size), "grey"), []
        for _ in range(draw.randint(1, 6)):
            label = draw.randrange(len(CLASSES))
            x, y = draw.uniform(0.3, 0.7), draw.uniform(0.3, 0.7)
            width, height = draw.uniform(0.1, 0.5), draw.uniform(0.1, 0.5)
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            ImageDraw.Draw(image).rectangle([size * one for one in corners], CLASSES[label])
            lines.append(f"{label} {x} {y} {width} {height}\n")
        image.save(folder / f"images/{number}.jpg")
        (folder / f"labels/{number}.txt").write_text("".join(lines))
    settings = f"path: {folder}\ntrain: images\nval: images\nnc: {len(CLASSES)}\n"
    (folder / "data.yaml").write_text(settings + f"names: {list(CLASSES)}\n")
    return folder / "data.yaml"
