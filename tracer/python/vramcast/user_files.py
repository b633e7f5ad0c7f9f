"""Python's part in keeping the user's checkpoints safe; tracer/guard does the rest."""

from __future__ import annotations

import ctypes
import functools
import os
import shutil
import tempfile
from typing import Any

import torch

from vramcast import launcher
from vramcast.startup import after_import


def _guard(function: str, *arguments: bytes) -> None:
    getattr(ctypes.CDLL(None), f"vramcast_guard_{function}")(*arguments)


def _declaring(owner: Any, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def declared(target: Any, *rest: Any, **options: Any) -> Any:
        writes = name == "_open_zipfile_writer" or "w" in (rest[0] if rest else options["mode"])
        if writes and isinstance(target, (str, os.PathLike)):
            _guard("declare_checkpoint", os.fsencode(target))
        return original(target, *rest, **options)

    setattr(owner, name, declared)


def _write_through_the_guard(safetensors: Any) -> None:
    """It renames its file into place by a system call of its own, which the guard cannot see."""
    serialize = safetensors.serialize_file

    @functools.wraps(serialize)
    def serialize_file(tensor_dict: Any, filename: Any, *rest: Any, **options: Any) -> None:
        _guard("declare_checkpoint", os.fsencode(filename))
        with tempfile.TemporaryDirectory(dir=launcher.run_folder()) as folder:
            serialize(tensor_dict, f"{folder}/saved", *rest, **options)
            shutil.copyfile(f"{folder}/saved", filename)

    safetensors.serialize_file = serialize_file


def _refuse_uploads(hub: Any) -> None:
    def create_commit(*_arguments: Any, **_options: Any) -> None:
        raise RuntimeError("vramcast does not let a traced run upload to the Hub; turn pushing off")

    hub.HfApi.create_commit = hub.create_commit = create_commit


def guard_saves() -> None:
    """Whatever torch.save is given by name is a checkpoint, however it is called."""
    if "VRAMCAST_FILES" in os.environ:
        _declaring(torch.serialization, "_open_zipfile_writer")
        _declaring(torch.serialization, "_open_file_like")
        after_import("safetensors", _write_through_the_guard)
        after_import("huggingface_hub.hf_api", _refuse_uploads)


def note_device_in_use() -> None:
    """From here on, what the command saves may hold meaningless values."""
    _guard("device_in_use")
