"""Recipes for torchtitan's own entry point: its small Llama 3, with data that `prepare` writes."""

import json
from pathlib import Path


def prepare(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers

    assets = Path(folder) / "tests/assets"
    for name in ("tokenizer", "c4_test"):
        (assets / name).mkdir(parents=True, exist_ok=True)
    words = ["<s>", "</s>", *map(str, range(1000))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<s>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(assets / "tokenizer/tokenizer.json"))
    ends = {"bos_token": "<s>", "eos_token": "</s>"}
    (assets / "tokenizer/tokenizer_config.json").write_text(json.dumps(ends))
    line = json.dumps({"text": " ".join(map(str, range(1000)))})
    (assets / "c4_test/data.json").write_text(f"{line}\n" * 2000)


def _recipe(**degrees):
    from torchtitan.config.parallelism import ParallelismConfig
    from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

    return llama3_debugmodel(parallelism=ParallelismConfig(**degrees))


def sharded():
    return _recipe()


def three_ways():
    return _recipe(tensor_parallel_degree=2, pipeline_parallel_degree=2, num_pp_microbatches=4)
