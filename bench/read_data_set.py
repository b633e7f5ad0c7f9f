"""Reads a data set once for each line of its input, and prints the seconds that it took."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

FILES = sorted(map(str, Path("data").rglob("*.jpg")))
LINKS = sorted(map(str, Path("links").iterdir()))


def read_all(paths: list[str]) -> None:
    """With nothing else to do, which is the worst case."""
    for path in paths:
        with open(path, "rb") as file:
            file.read()


def walk() -> None:
    """As a data set finds its samples."""
    for folder, _, names in os.walk("data"):
        for name in names:
            os.path.isfile(f"{folder}/{name}")


def query() -> None:
    """A database is opened for writing, by default."""
    database = sqlite3.connect("samples.db")
    for row in range(1, len(FILES) // 5):
        database.execute("select image from samples where rowid = ?", (row,)).fetchone()
    database.close()


class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """Every fiftieth file, decoded and scaled down."""

    def __len__(self) -> int:
        return len(FILES) // 50

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(np.array(Image.open(FILES[50 * index]).resize((224, 224)))), index


LOADER = torch.utils.data.DataLoader(Images(), 32, num_workers=1, persistent_workers=True)
WAYS: dict[str, Callable[[], object]] = {
    "files": lambda: read_all(FILES),
    "links": lambda: read_all(LINKS),
    "walk": walk,
    "database": query,
    "loader": lambda: list(LOADER),
}

if __name__ == "__main__":
    # As most programs have, by the time that they read.
    Path("train.log").write_text("replaced")
    Path("data/index.cache").write_text("new")
    for _ in sys.stdin:
        start = time.perf_counter()
        WAYS[sys.argv[1]]()
        print(time.perf_counter() - start, flush=True)
