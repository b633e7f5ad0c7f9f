"""`nvidia-smi` on the virtual device, where the machine's own finds no driver that it can use."""

from __future__ import annotations

import argparse
import ctypes

_CLOCK_RATE, _MAJOR, _MINOR = 13, 75, 76  # of CUdevice_attribute


def _cards() -> list[dict[str, str]]:
    """Memory is not told: a trace could not show that the program had asked for it."""
    driver, number, name = (
        ctypes.CDLL("libcuda.so.1"),
        ctypes.c_int(),
        ctypes.create_string_buffer(256),
    )
    driver.cuInit(0)

    def attribute(which: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(number), which, 0)
        return number.value

    driver.cuDeviceGetName(name, len(name), 0)
    clock = f"{attribute(_CLOCK_RATE) // 1000} MHz"
    card = {
        "name": name.value.decode(),
        "compute_cap": f"{attribute(_MAJOR)}.{attribute(_MINOR)}",
        **dict.fromkeys(("clocks.max.sm", "clocks.current.sm", "clocks.sm"), clock),
    }
    driver.cuDeviceGetCount(ctypes.byref(number))
    return [card | {"index": str(one), "count": str(number.value)} for one in range(number.value)]


def main() -> None:
    """Answers `--query-gpu`, and otherwise lists the cards."""
    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="csv")
    parser.add_argument("-i", "--id", type=int)
    asked, _ = parser.parse_known_args()
    cards = [one for one in _cards() if asked.id in (None, int(one["index"]))]
    if not asked.query_gpu:
        print(*(f"GPU {one['index']}: {one['name']} (virtual)" for one in cards), sep="\n")
        return
    fields = [one.strip() for one in asked.query_gpu.split(",")]
    if "noheader" not in asked.format:
        print(*fields, sep=", ")
    for card in cards:
        values = (card.get(one, "[N/A]") for one in fields)
        print(*(one.removesuffix(" MHz" * ("nounits" in asked.format)) for one in values), sep=", ")


if __name__ == "__main__":
    main()
