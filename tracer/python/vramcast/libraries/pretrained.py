"""from_pretrained() with no weights, on the virtual device.

Weights that are on this machine are loaded as ever. For others nothing is downloaded: the library
is handed a made-up checkpoint at the point where it looks for files, and does all else itself.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vramcast import hollow, launcher
from vramcast.libraries import checkpoints, notes
from vramcast.libraries.wrapping import around

_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.flashpack")


def _note_made_up(name: object) -> None:
    notes.stand_in(f"the weights of '{name}' are not on this machine, and were made up")


def _loading() -> dict[str, Any]:
    """The variables of the innermost from_pretrained() of a library."""
    frame = sys._getframe()
    while frame.f_code.co_name != "from_pretrained" and frame.f_back is not None:
        frame = frame.f_back
    return dict(frame.f_locals)


def _as_saved(model: nn.Module) -> dict[str, Tensor]:
    """A tied weight is there once."""
    tensors = model.state_dict(keep_vars=True)
    first_names = {id(one): name for name, one in reversed(tensors.items())}
    return {name: one.detach() for name, one in tensors.items() if first_names[id(one)] == name}


def _quantized_layout(model: nn.Module, quantizer: Any) -> None:
    """What bitsandbytes stores holds text that it parses, so its weights are quantized anew."""
    if quantizer is None or not quantizer.pre_quantized:
        return
    if quantizer.quantization_config.quant_method == "bitsandbytes":
        quantizer.pre_quantized = False
    else:
        quantizer.preprocess_model(model=model, device_map=None, keep_in_fp32_modules=[])


def transformers_checkpoint(
    kind: Any, config: Any, quantizer: Any = None
) -> checkpoints.Checkpoint:
    """That of the architecture that the configuration names, as it would have been saved."""
    import transformers

    named = getattr(transformers, (config.architectures or [""])[0], None)
    is_same_family = getattr(named, "config_class", None) is type(config)
    config = copy.deepcopy(config)
    config._attn_implementation = "eager"
    stored = config.to_dict()
    dtype = getattr(torch, stored.get("dtype") or stored.get("torch_dtype") or "float32")
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype if dtype.is_floating_point and dtype.itemsize > 1 else usual)
    try:
        with torch.device("meta"):
            model = (named if is_same_family else kind)(config)  # type: ignore[misc]
            model.tie_weights()  # which some releases leave out on this device
            _quantized_layout(model, quantizer)
    finally:
        torch.set_default_dtype(usual)
    # Experts are stored one by one, for example, and joined on the device as they are loaded.
    revert = getattr(sys.modules["transformers.modeling_utils"], "revert_weight_conversion", None)
    tensors = _as_saved(model)
    return checkpoints.make_up(revert(model, tensors) if revert else tensors)


def serve_transformers(library: Any) -> None:
    """From 4.50 on."""

    @around(library, "_get_resolved_checkpoint_files")
    def resolve(plain: Callable[..., Any], **given: Any) -> Any:
        name = given["pretrained_model_name_or_path"]
        if name is None or given.get("gguf_file") or not launcher.makes_up_values():
            return plain(**given)
        # Copies take no time here, so threads would run far ahead, and differently in each run.
        os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
        offline = {"local_files_only": True, "force_download": False}
        if "download_kwargs" in given:
            offline = {"download_kwargs": {**given["download_kwargs"], **offline}}  # type: ignore[dict-item]
        with contextlib.suppress(OSError):
            files, metadata = plain(**given | offline)
            if all(files) and checkpoints.accept(
                files
            ):  # 4.50 gives None for one that is not there
                return files, metadata
        caller = _loading()
        made = transformers_checkpoint(caller["cls"], caller["config"], caller.get("hf_quantizer"))
        _note_made_up(name)
        return made.files, made.metadata


def _has_diffusers_weights(
    library: Any, index_of: Callable[..., Any], given: dict[str, Any]
) -> bool:
    name, offline = given["pretrained_model_name_or_path"], {"local_files_only": True}
    where = {key: given[key] for key in ("cache_dir", "revision", "subfolder")} | offline
    with contextlib.suppress(OSError, ValueError):
        index = index_of(**given | offline | {"force_download": False})
        if index is not None and index.is_file():
            return checkpoints.accept(library._get_checkpoint_shard_files(name, index, **where)[0])
    for weights in (library.SAFETENSORS_WEIGHTS_NAME, library.WEIGHTS_NAME):
        with contextlib.suppress(OSError):
            file = library._add_variant(weights, given["variant"])
            return checkpoints.accept([library._get_model_file(name, weights_name=file, **where)])
    return False


def serve_diffusers(library: Any) -> None:
    """Its models."""
    made_up: dict[Path, checkpoints.Checkpoint] = {}

    @around(library, "_fetch_index_file")
    def fetch_index(plain: Callable[..., Any], **given: Any) -> Any:
        if not launcher.makes_up_values() or _has_diffusers_weights(library, plain, given):
            return plain(**given)
        caller = _loading()
        with torch.device("meta"):
            model = caller["cls"].from_config(caller["config"], **caller["unused_kwargs"])
            _quantized_layout(model, caller["hf_quantizer"])
        # Its configuration does not say in which type it is stored, so none is converted.
        dtype = caller.get("torch_dtype") or torch.float32
        made = checkpoints.make_up(
            {
                name: one.to(dtype) if one.dtype == torch.float32 else one
                for name, one in _as_saved(model).items()
            }
        )
        made_up[made.index] = made
        _note_made_up(Path(given["pretrained_model_name_or_path"], given["subfolder"]))
        return made.index

    @around(library, "_get_checkpoint_shard_files")
    def find_shards(plain: Callable[..., Any], name: Any, index: Any, **named: Any) -> Any:
        made = made_up.get(index)
        return plain(name, index, **named) if made is None else (made.files, made.metadata)


def serve_pipelines(library: Any) -> None:
    """A pipeline downloads all its parts before it loads the first."""

    @around(library, "snapshot_download")
    def download(plain: Callable[..., Any], *args: Any, **named: Any) -> Any:
        if launcher.makes_up_values():
            named["ignore_patterns"] = [*(named.get("ignore_patterns") or ()), *_WEIGHT_FILES]
        return plain(*args, **named)

    @around(library, "_identify_model_variants")
    def identify(plain: Callable[..., Any], folder: Any, variant: Any, config: Any) -> Any:
        found = plain(folder, variant, config)
        for part in Path(folder).iterdir() if variant and launcher.makes_up_values() else ():
            is_bare = not any(any(part.glob(pattern)) for pattern in _WEIGHT_FILES)
            if part.name in config and (part / "config.json").is_file() and is_bare:
                found[part.name] = variant
        return found


def _has_timm_weights(library: Any, source: str, place: Any, cache: Any) -> bool:
    from timm.models import _hub

    if source == "url":
        return bool(library.check_cached_file(place, cache_dir=cache))
    if source == "local-dir":
        files = [one for pattern in _WEIGHT_FILES for one in Path(place).glob(pattern)]
        return not os.path.isdir(place) or (bool(files) and checkpoints.accept(files))
    if source != "hf-hub":
        return True
    from huggingface_hub import try_to_load_from_cache

    name, file = place if isinstance(place, tuple) else (place, _hub.HF_WEIGHTS_NAME)
    repository, revision = _hub.hf_split(name)
    return any(
        isinstance(try_to_load_from_cache(repository, one, cache, revision), str)
        for one in (file, *_hub._get_safe_alternatives(file))
    )


def serve_timm(library: Any) -> None:
    """It copies a checkpoint into a model that it has built on the host, so no file is needed."""

    @around(library, "load_pretrained")
    def load(
        plain: Callable[..., Any], model: Any, pretrained_cfg: Any = None, *rest: Any, **named: Any
    ) -> None:
        settings = pretrained_cfg or getattr(model, "pretrained_cfg", None)
        if settings and launcher.makes_up_values():
            source, place = library._resolve_pretrained_source(settings)
            if not _has_timm_weights(library, source, place, named.get("cache_dir")):
                for tensor in model.state_dict().values():
                    hollow.declare_absent(tensor)
                _note_made_up(place[0] if isinstance(place, tuple) else place)
                return
        plain(model, pretrained_cfg, *rest, **named)
