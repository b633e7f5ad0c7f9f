"""The measurements, which others made, and which are kept outside the project."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracing import ROOT

DATA = Path(os.environ.get("VRAMCAST_DATA", ROOT.parent / "shared/data"))
Record = dict[str, str]

# The tables' names for the cards of the catalogue.
_NAMES = {
    "1080ti": ["GeForce_GTX_1080_Ti", "GeForce_GTX_1080_TI"],
    "2080ti": ["GeForce_RTX_2080_Ti", "GeForce_RTX_2080_TI", "GeForce_RTX_2080_TI_V2"],
    "3060": ["NVIDIA GeForce RTX 3060"],
    "3070": ["GeForce_RTX_3070"],
    "3080": ["GeForce_RTX_3080"],
    "3090": ["GeForce_RTX_3090", "NVIDIA_GeForce_RTX_3090"],
    "4060": ["NVIDIA GeForce RTX 4060"],
    "4060ti-16gb": ["GeForce_RTX_4060_TI_16GB"],
    "6000ada": ["NVIDIA_RTX_6000_Ada_Generation"],
    "a10": ["NVIDIA_A10"],
    "a100-40gb": [
        "A100-SXM4-40GB",
        "A100_SXM4_40GB",
        "NVIDIA A100-SXM4-40GB",
        "NVIDIA_A100-SXM4-40GB",
    ],
    "a100-80gb": ["A100-SXM-80GB", "NVIDIA_A100-SXM4-80GB"],
    "a100-pcie-40gb": ["A100-PCIE-40GB", "NVIDIA_A100-PCIE-40GB"],
    "a100-pcie-80gb": ["A100-PCIE-80GB", "A100 80GB PCIe", "NVIDIA_A100_80GB_PCIe"],
    "a40": ["A40"],
    "b200": ["NVIDIA_B200"],
    "h100": ["H100 80GB HBM3", "NVIDIA_H100_80GB_HBM3"],
    "h200": ["NVIDIA_H200"],
    "l4": ["L4"],
    "p100": ["P100-PCIE-16GB", "Tesla_P100-PCIE-16GB"],
    "p4": ["P4", "Tesla_P4"],
    "t4": ["T4", "Tesla_T4"],
    "v100-16gb": ["Tesla_V100-SXM2-16GB"],
    "v100-32gb": ["Tesla_V100-SXM2-32GB"],
    "v100-pcie-32gb": ["V100-PCIE-32GB", "Tesla_V100-PCIE-32GB"],
}
CARDS = {name: card for card, names in _NAMES.items() for name in names}


def records(table: str, folder: str = "tables") -> list[Record]:
    """The rows of a table, by the name of its file."""
    with (DATA / folder / f"{table}.csv").open() as file:
        return list(csv.DictReader(file))


@dataclass(frozen=True)
class Predicted:
    """A row of a table, with what is predicted for it."""

    record: Record
    result: Any
