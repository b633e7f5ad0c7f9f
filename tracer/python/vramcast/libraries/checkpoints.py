"""Checkpoints that are not here: sparse files of zeros, in the run's own folder.

A library loads one as it would the real one. What it takes from it is declared as absent.
"""

from __future__ import annotations

import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vramcast import launcher

if TYPE_CHECKING:
    from torch import Tensor

# Linux refuses to map a file privately that is larger than its memory.
_SHARD_BYTES = 2 << 30
_LEAST_PUT_OFF_BYTES = 128 << 20
_TYPE_NAMES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}

_is_absent: dict[str, bool] = {}  # by the path of a file of weights


@dataclass(frozen=True)
class Checkpoint:
    """Sharded, with an index."""

    index: Path
    weight_map: dict[str, str]

    @property
    def files(self) -> list[str]:
        """Their paths."""
        return [str(self.index.with_name(name)) for name in sorted(set(self.weight_map.values()))]

    @property
    def metadata(self) -> dict[str, Any]:
        """As Transformers and diffusers take it from an index."""
        return {"all_checkpoint_keys": list(self.weight_map), "weight_map": dict(self.weight_map)}


def _write_shard(path: Path, tensors: Mapping[str, Tensor]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    # The widest first, so that each is aligned.
    for name, one in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        kind = _TYPE_NAMES[str(one.dtype).removeprefix("torch.")]
        header[name] = {"dtype": kind, "shape": one.shape, "data_offsets": [end, end + one.nbytes]}
        end += one.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    _is_absent[str(path)] = True


def make_up(tensors: Mapping[str, Tensor]) -> Checkpoint:
    """With the names, shapes and types of these."""
    folder = Path(tempfile.mkdtemp(prefix="weights-", dir=launcher.run_folder()))
    shards: list[dict[str, Tensor]] = [{}]
    filled = 0
    for name, one in tensors.items():
        if filled and filled + one.nbytes > _SHARD_BYTES:
            shards.append({})
            filled = 0
        shards[-1][name] = one
        filled += one.nbytes
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        _write_shard(folder / file, shard)
        weight_map |= dict.fromkeys(shard, file)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return Checkpoint(index, weight_map)


def _is_there(path: str) -> bool:
    """A clone without Git LFS has pointers in place of the weights."""
    try:
        with open(path, "rb") as file:
            return not file.read(32).startswith(b"version https://git-lfs")
    except FileNotFoundError:
        return False


def accept(paths: Iterable[str | os.PathLike[str]]) -> bool:
    """Whether these files of weights are all here. Large ones are then read only as needed."""
    files = [os.fspath(one) for one in paths]
    if not all(map(_is_there, files)):
        return False
    if sum(map(os.path.getsize, files)) >= _LEAST_PUT_OFF_BYTES:
        for file in files:
            _is_absent.setdefault(file, False)
    return True


class _Slice:
    def __init__(self, plain: Any, whole: Callable[[], Tensor]) -> None:
        self._plain = plain
        self._whole = whole

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def __getitem__(self, index: Any) -> Tensor:
        return self._whole()[index]


class _WeightsFile:
    """In place of what safe_open() gives. `reopen` maps the file on the host."""

    def __init__(self, reopen: Callable[[], Any], device: Any, *, is_absent: bool) -> None:
        self._reopen = reopen
        self._plain = reopen()
        self._device = device
        self._is_absent = is_absent

    def __enter__(self) -> _WeightsFile:
        return self

    def __exit__(self, *error: object) -> None:
        self._plain.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def get_tensor(self, name: str) -> Tensor:
        from vramcast import hollow

        tensor, reopen = self._plain.get_tensor(name), self._reopen
        if self._is_absent:
            return hollow.declare_absent(tensor).to(self._device)
        return hollow.declare_mapped(tensor, lambda: reopen().get_tensor(name)).to(self._device)

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self._plain.offset_keys()}

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self._plain.get_slice(name), functools.partial(self.get_tensor, name))


def watch_opening(safetensors: Any) -> None:
    """Before anything has imported safe_open() from it. Other files are opened as ever."""
    plain = safetensors.safe_open

    class Opening(type):
        def __call__(cls, filename: Any, framework: str, device: Any = "cpu", **named: Any) -> Any:
            is_absent = _is_absent.get(os.fspath(filename))
            if is_absent is None or framework not in ("pt", "torch", "pytorch"):
                return plain(filename, framework, device, **named)
            reopen = functools.partial(plain, filename, framework)
            return _WeightsFile(reopen, device, is_absent=is_absent)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (plain, _WeightsFile))

    safetensors.safe_open = Opening("safe_open", (), {"__doc__": plain.__doc__})
