"""What the layer that holds back a command's changes costs it in reading."""

import sqlite3
import statistics
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from measuring import BIN, ROOT, report, take_turn

CLASSES, EACH = 50, 100
TURNS = 41
WAYS = {
    "loader": "a DataLoader of images",
    "files": "files, not decoded",
    "links": "the same through links",
    "database": "rows of SQLite",
    "walk": "listing a data set",
}


def make_data_set(folder: Path) -> None:
    """Images of about ImageNet's size, in a folder for each class."""
    sample = folder / "sample.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8)).save(sample)
    with sqlite3.connect(folder / "samples.db") as database:
        database.execute("create table samples (image)")
        rows = [(sample.read_bytes(),)] * (CLASSES * EACH // 5)
        database.executemany("insert into samples values (?)", rows)
    (folder / "links").mkdir()
    (folder / "train.log").touch()
    for number in range(CLASSES * EACH):
        path = Path(f"data/train/class{number % CLASSES}/{number}.jpg")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(sample.read_bytes())
        (folder / "links" / path.name).symlink_to(".." / path)


def layer_speed(folder: str) -> list[bool]:
    """The same program takes turns with itself, in and out of `trace run`."""
    make_data_set(Path(folder))
    met = []
    for way, what in WAYS.items():
        program: list[str | Path] = [BIN / "python", ROOT / "bench/read_data_set.py", way]
        pipe = subprocess.PIPE
        processes = [
            subprocess.Popen(one, cwd=folder, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            for one in (
                [BIN / "trace", "run", "--steps", "3", "--once", "--gpu", "t4", "--", *program],
                program,
            )
        ]
        rounds = [[take_turn(one) for one in processes] for _ in range(1 + TURNS)][1:]
        for process in processes:
            process.communicate()
        ratio = statistics.median(traced / plain for traced, plain in rounds)
        figure = f"{ratio:.3f}, of {1000 * statistics.median(one[1] for one in rounds):.0f} ms"
        met.append(report(f"traced / plain, {what}", figure, "at most 1.05", ratio <= 1.05))
    return met
