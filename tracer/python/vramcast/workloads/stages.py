"""--pp: one stage of a Transformers decoder. Earlier stages have the odd layers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from vramcast import launcher
from vramcast.workloads.options import Options


def keep_own_layers(name: str, config: Any, options: Options) -> None:
    """So that the model is built with no others."""
    if set(getattr(config, "base_model_pp_plan", None) or ()) != {"embed_tokens", "layers", "norm"}:
        launcher.refuse(f"--pp cuts a decoder between its layers, and hf:{name} has no such plan")
    each, odd = divmod(config.num_hidden_layers, options.stages)
    if each == 0:
        launcher.refuse(f"--pp {options.stages} is more than the {odd} layers of hf:{name}")
    first = options.stage * each + min(options.stage, odd)
    config.num_hidden_layers = count = each + (options.stage < odd)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[first : first + count]


class Stage(nn.Module):
    """Takes the tokens or the last stage's states, and gives its own states or the loss."""

    def __init__(self, model: Any, options: Options) -> None:
        super().__init__()
        self.is_first, self.is_last = options.stage == 0, options.stage == options.stages - 1
        self.width = model.config.hidden_size
        self.dtype: torch.dtype = model.get_input_embeddings().weight.dtype
        plain = model.get_base_model() if hasattr(model, "get_base_model") else model
        if not self.is_first:
            plain.base_model.embed_tokens = None
        if not self.is_last:
            plain.base_model.norm = nn.Identity()
        self.part = model if self.is_last else plain.base_model

    def forward(self, given: Tensor, labels: Tensor | None = None) -> Tensor:
        inputs = {"input_ids" if self.is_first else "inputs_embeds": given}
        result: Tensor = (
            self.part(**inputs, labels=labels).loss
            if self.is_last
            else self.part(**inputs).last_hidden_state
        )
        return result
