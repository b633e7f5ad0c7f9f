"""Folders with a configuration and a tokenizer, and no weights."""

import json
from pathlib import Path

SMALL = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "dtype": "bfloat16",
    "vocab_size": 8192,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "max_position_embeddings": 8192,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def llama(layers, hidden, intermediate, heads, **more):
    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "vocab_size": 128256}
    counts = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": 8}
    return sizes | counts | more


LLAMA_1B = llama(16, 2048, 8192, 32, tie_word_embeddings=True)
LLAMA_8B = llama(32, 4096, 14336, 32)
LLAMA_70B = llama(80, 8192, 28672, 64)


def write_model(folder, **changes):
    """Its tokenizer knows the words w3 to w999."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SMALL | changes))
    words = ["<pad>", "<s>", "</s>", *(f"w{number}" for number in range(3, 1000))]
    model = {"type": "WordLevel", "vocab": dict(zip(words, range(1000), strict=True))}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": model | {"unk_token": "<pad>"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
