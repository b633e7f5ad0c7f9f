"""The models of the fine-tuning tables, and the environments that they are traced in."""

from pathlib import Path
from typing import Any

from tables import Record, records
from tracing import ROOT

_SIZES = {
    "num_hidden_layers": "layers",
    "hidden_size": "hidden",
    "num_attention_heads": "heads",
    "num_key_value_heads": "kv_heads",
    "head_dim": "head_dim",
    "intermediate_size": "intermediate",
    "vocab_size": "vocab",
}
_MISTRAL_7B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
}
# Those that models.csv lacks, as in their public config.json.
_OTHERS: dict[str, tuple[str, dict[str, Any]]] = {
    "mistralai/Mistral-7B-v0.1": ("Mistral", _MISTRAL_7B | {"sliding_window": 4096}),
    "mistralai/Mixtral-8x7B-Instruct-v0.1": (
        "Mixtral",
        _MISTRAL_7B | {"num_local_experts": 8, "num_experts_per_tok": 2},
    ),
    "ibm/PowerLM-3b": (
        "Granite",
        {
            "num_hidden_layers": 40,
            "hidden_size": 2304,
            "num_attention_heads": 36,
            "num_key_value_heads": 36,
            "intermediate_size": 9216,
            "vocab_size": 49152,
            "max_position_embeddings": 4096,
            "tie_word_embeddings": True,
        },
    ),
}


def python_with(torch: str) -> Path:
    """Of an environment that scripts/setup-fine-tuning makes, such as for 2.10.0+cu128."""
    release = ".".join(torch.split(".")[:2])
    return ROOT / f"build/fine-tuning/torch-{release}/bin/python"


def sizes_of(model: str) -> Record:
    """Its row of models.csv."""
    (found,) = (one for one in records("models", "llm") if one["model"] == model)
    return found


def config_of(model: str) -> dict[str, Any]:
    """A config.json, for a checkpoint that is stored in bf16."""
    if model in _OTHERS:
        family, config = _OTHERS[model]
    else:
        sizes = sizes_of(model)
        family = sizes["architecture"].removesuffix("ForCausalLM")
        config = {name: int(sizes[column]) for name, column in _SIZES.items()}
        config |= {"tie_word_embeddings": sizes["tied"] == "true", "sliding_window": None}
    kind = {"architectures": [f"{family}ForCausalLM"], "model_type": family.lower()}
    return kind | config | {"torch_dtype": "bfloat16"}
