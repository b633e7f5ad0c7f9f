"""From the NAME of `hf:NAME` to a Transformers configuration."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import transformers

from vramcast import launcher
from vramcast.workloads.catalogue import refuse_unknown

LARGEST_CONFIG_BYTES = 16 << 20


def _presets() -> dict[str, dict[str, Any]]:
    """Published sizes. Many of their hub repositories need a licence to be accepted."""
    text = Path(__file__).with_name("presets.json").read_bytes()
    presets: dict[str, dict[str, Any]] = dict(json.loads(text))
    for name in [one for one in presets if one.startswith("llama")]:  # the oldest of each size
        presets.setdefault("llama-" + name.partition("-")[2], presets[name])
    return presets


def _from_file(path: Path) -> Any:
    try:
        if path.stat().st_size > LARGEST_CONFIG_BYTES:
            launcher.refuse(f"{path} is past the limit of 16 MiB; name the model's config.json")
        fields = json.loads(path.read_bytes())  # from bytes, it knows byte order marks and UTF-16
    except (OSError, ValueError, RecursionError) as error:
        launcher.refuse(f"cannot read the configuration {path} as JSON: {error}")
    kind = fields.get("model_type") if isinstance(fields, dict) else None
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        launcher.refuse(f"{path} needs a model_type that Transformers knows, and has {kind!r}")
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(fields)
    except Exception as error:  # its validation raises classes of several libraries
        launcher.refuse(
            f"{path} is not a valid {kind} configuration: {' '.join(str(error).split())}"
        )


def find_config(name: str) -> Any:
    """A local file or folder, a preset, a model type's defaults, or the hub's config.json."""
    path = Path(name).expanduser()
    if path.is_file() or (path / "config.json").is_file() or name.startswith((".", "/", "~")):
        return _from_file(path / "config.json" if path.is_dir() else path)
    if name.endswith(".json"):
        return _from_file(path)
    presets = _presets()
    preset = re.sub(r"^llama-(\d(\.\d)?)-", r"llama\1-", name.lower())
    if preset in presets:
        return transformers.CONFIG_MAPPING[presets[preset]["model_type"]].from_dict(presets[preset])
    if name in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[name]()
    try:
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        known = [*presets, *transformers.CONFIG_MAPPING.keys()]
        refuse_unknown(name, "hf:", known, f"it is no file or preset, and the hub says: {reason}")
