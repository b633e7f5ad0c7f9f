"""The workloads `hf:NAME`: Transformers' language models and image classifiers."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from vramcast import launcher
from vramcast.libraries import model_switches
from vramcast.workloads.hf_config import find_config
from vramcast.workloads.options import Options
from vramcast.workloads.stages import Stage, keep_own_layers
from vramcast.workloads.tensor_parallel import split_layers
from vramcast.workloads.weightless import weightless
from vramcast.workloads.workload import Workload, blank_images

DEFAULT_SEQUENCE = 1024


def _auto_class(name: str, config: Any) -> Any:
    # In this order, because BART and BERT can also be built as plain decoders.
    tasks = [
        (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, transformers.AutoModelForSeq2SeqLM),
        (transformers.MODEL_FOR_MASKED_LM_MAPPING, transformers.AutoModelForMaskedLM),
        (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.AutoModelForCausalLM),
        (
            transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
            transformers.AutoModelForImageClassification,
        ),
    ]
    for mapping, auto_class in tasks:
        if type(config) in mapping:
            return auto_class
    return launcher.refuse(
        f"hf:{name} is neither a language model nor an image classifier; "
        "trace its training script instead, with `trace run -- COMMAND`"
    )


def _build_model(name: str, auto_class: Any, config: Any, options: Options) -> nn.Module:
    config.use_cache = config.get_text_config().use_cache = False  # as the Trainer sets it
    dtype = model_switches.WEIGHT_TYPES[options.dtype]
    if options.quantize and options.parallel in ("dp", "fsdp"):
        launcher.refuse(f"--quantize cannot go with --parallel {options.parallel}")
    if options.stages > 1:
        keep_own_layers(name, config, options)
    try:
        with weightless():
            model = auto_class.from_config(config, dtype=dtype, trust_remote_code=False)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        launcher.refuse(f"hf:{name} cannot be built from its configuration: {error}")
    if options.tensor_parts > 1:
        split_layers(name, model, options)
    if options.quantize:
        model = model_switches.load_quantized(type(model), config, options.quantize, dtype)
    if options.lora:
        model_switches.add_lora(model, options.lora)
    if options.fuses_loss:
        model_switches.fuse_loss(model)
    built: nn.Module = Stage(model, options) if options.stages > 1 else model
    return built


def _require_splittable(name: str, auto_class: Any, options: Options) -> None:
    if auto_class is not transformers.AutoModelForCausalLM:
        launcher.refuse(f"--tp and --pp are for decoders, and hf:{name} is none")
    conflicts = {
        "--quantize": options.quantize,
        "--cuda-graphs": options.graphs != "off",
        "--parallel dp": options.parallel == "dp",
        "--lora": options.lora and options.tensor_parts > 1,
        "an optimizer that steps in backward": "in-backward" in (options.optimizer or ""),
    }
    if conflict := next((flag for flag, is_given in conflicts.items() if is_given), None):
        launcher.refuse(f"a model that --tp or --pp splits cannot have {conflict}")


def _token_loss(model: nn.Module, tokens: Tensor) -> Tensor:
    loss: Tensor = model(input_ids=tokens, labels=tokens).loss
    return loss.mean() if loss.dim() else loss  # DataParallel gives one for each device


def _image_loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    loss: Tensor = model(pixel_values=images, labels=labels).loss
    return loss.mean() if loss.dim() else loss


def build(name: str, options: Options) -> Workload:
    """In the type of --dtype, whatever type the configuration names. No weights are downloaded."""
    config = find_config(name)
    auto_class = _auto_class(name, config)
    if options.tensor_parts * options.stages > 1:
        _require_splittable(name, auto_class, options)
    if auto_class is transformers.AutoModelForImageClassification:
        config.image_size = size = options.image_size(getattr(config, "image_size", 224))
        shape = (options.batch, getattr(config, "num_channels", 3), size, size)
        labels = torch.zeros(options.batch, dtype=torch.int64)
        model = _build_model(name, auto_class, config, options)
        return Workload(model, lambda: (blank_images(*shape), labels), _image_loss, "adamw")

    # A model type's defaults leave this to its checkpoints.
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = 0
    text = config.get_text_config()
    longest = getattr(text, "max_position_embeddings", None)
    length = options.sequence_length(min(longest or DEFAULT_SEQUENCE, DEFAULT_SEQUENCE))
    if longest and length > longest:
        launcher.refuse(f"--seq {length} is past the {longest} positions that hf:{name} has")
    model = _build_model(name, auto_class, config, options)
    generator = torch.Generator().manual_seed(0)

    def next_batch() -> tuple[Tensor]:
        return (torch.randint(text.vocab_size, (options.batch, length), generator=generator),)

    return Workload(model, next_batch, _token_loss, "adamw")
