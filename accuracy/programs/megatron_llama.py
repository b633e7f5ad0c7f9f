"""A Llama on megatron-core's own layers, schedule and optimizer. PyTorch's norm, attention and
Adam, and a loss that works in place, stand for Transformer Engine's. Its settings are JSON."""

# ruff: noqa: E402
import functools
import json
import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

patched: Any = torch
patched.jit.script = lambda function: function  # this release names it, and PyTorch has dropped it
patched.optim.AdamW.__init__ = functools.partialmethod(patched.optim.AdamW.__init__, fused=True)

from megatron.core import distributed, optimizer, parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules

given = json.loads(sys.argv[1])
LENGTH = given["seq_len"]


class Norm(nn.RMSNorm):
    def __init__(self, config: Any, hidden_size: int, eps: float = 1e-5) -> None:
        super().__init__(hidden_size, eps)
        self.weight.sequence_parallel = config.sequence_parallel  # type: ignore[attr-defined]


class Attention(nn.Module):
    def __init__(self, **_settings: object) -> None:
        super().__init__()

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, *_rest: object, **_named: object
    ) -> Any:
        query, key, value = (one.permute(1, 2, 0, 3) for one in (query, key, value))
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, enable_gqa=True
        )
        return mixed.permute(2, 0, 1, 3).flatten(2)


class LossInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        losses = logits.amax(-1).float()
        context.save_for_backward(logits.detach().exp_())
        return losses

    @staticmethod
    def backward(context: Any, _gradient: Tensor) -> Any:
        return context.saved_tensors[0].mul_(1.0)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(given["tp"], given["pp"])
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=given["layers"],
    hidden_size=given["hidden"],
    ffn_hidden_size=given["intermediate"],
    num_attention_heads=given["heads"],
    num_query_groups=given["kv_heads"],
    tensor_model_parallel_size=given["tp"],
    pipeline_model_parallel_size=given["pp"],
    sequence_parallel=given["tp"] > 1,
    bf16=True,
    params_dtype=torch.bfloat16,
    pipeline_dtype=torch.bfloat16,
    add_bias_linear=False,
    gated_linear_unit=True,
    activation_func=nn.functional.silu,
    bias_activation_fusion=True,
    hidden_dropout=0.0,
    attention_dropout=0.0,
    deallocate_pipeline_outputs=True,
    finalize_model_grads_func=distributed.finalize_model_grads,
)
layer = gpt_layer_specs.get_gpt_layer_local_spec()
layer.submodules.input_layernorm = layer.submodules.pre_mlp_layernorm = Norm
layer.submodules.self_attention.submodules.core_attention = Attention
model = GPTModel(
    config,
    TransformerBlockSubmodules([layer] * (given["layers"] // given["pp"]), Norm),
    -(-given["vocab"] // (128 * given["tp"])) * 128 * given["tp"],
    LENGTH,
    pre_process=parallel_state.is_pipeline_first_stage(),
    post_process=parallel_state.is_pipeline_last_stage(),
    position_embedding_type="rope",
).to("cuda", torch.bfloat16)
model.compute_language_model_loss = lambda _labels, logits: LossInPlace.apply(logits)
sharing = distributed.DistributedDataParallelConfig(
    use_distributed_optimizer=True, grad_reduce_in_fp32=True
)
model = distributed.DistributedDataParallel(config, sharing, model)
settings = optimizer.OptimizerConfig(lr=1e-4, bf16=True, use_distributed_optimizer=True)
adam = optimizer.get_megatron_optimizer(settings, [model])


def forward(_batches: None, part: nn.Module) -> tuple[Tensor, Any]:
    tokens = torch.zeros(1, LENGTH, dtype=torch.long, device="cuda")
    return part(tokens, None, None, labels=tokens), lambda losses: (losses.mean(), {})


for _ in range(3):
    model.zero_grad_buffer()
    adam.zero_grad()
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=None,
        model=model,
        num_microbatches=given["micro_batches"],
        seq_length=LENGTH,
        micro_batch_size=1,
    )
    adam.step()
