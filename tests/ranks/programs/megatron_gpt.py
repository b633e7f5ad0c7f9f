"""A GPT of megatron-core's own layers, with its schedule and its distributed optimizer."""

import torch
from common import WORDS

torch.jit.script = lambda function: function  # this release names it, and PyTorch has dropped it

# ruff: noqa: E402
from megatron.core import distributed, optimizer, parallel_state, tensor_parallel
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

TP, PP, LENGTH, VOCABULARY = int(WORDS[0]), int(WORDS[1]), 2048, 131072
parallel_state.initialize_model_parallel(TP, PP)
tensor_parallel.model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=4,
    hidden_size=1024,
    num_attention_heads=8,
    tensor_model_parallel_size=TP,
    pipeline_model_parallel_size=PP,
    bf16=True,
    params_dtype=torch.bfloat16,
    pipeline_dtype=torch.bfloat16,
    variable_seq_lengths=True,
    moe_token_dispatcher_type="alltoall",
    finalize_model_grads_func=distributed.finalize_model_grads,
)
model = GPTModel(
    config,
    gpt_layer_specs.get_gpt_layer_local_spec(),
    VOCABULARY,
    LENGTH,
    pre_process=parallel_state.is_pipeline_first_stage(),
    post_process=parallel_state.is_pipeline_last_stage(),
).to("cuda", torch.bfloat16)
sharing = distributed.DistributedDataParallelConfig(use_distributed_optimizer=True)
model = distributed.DistributedDataParallel(config, sharing, model)
settings = optimizer.OptimizerConfig(lr=1e-4, bf16=True, use_distributed_optimizer=True)
adam = optimizer.get_megatron_optimizer(settings, [model])


def forward(_batches, part):
    tokens = torch.zeros(2, LENGTH, dtype=torch.long, device="cuda")
    positions = torch.arange(LENGTH, device="cuda").expand(2, -1)
    return part(tokens, positions, None, labels=tokens), lambda losses: (losses.mean(), {})


for _ in range(3):
    model.zero_grad_buffer()
    adam.zero_grad()
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=None,
        model=model,
        num_microbatches=4,
        seq_length=LENGTH,
        micro_batch_size=2,
    )
    adam.step()
