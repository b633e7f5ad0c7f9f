"""Long training runs, as a user would write them. Arguments: the kind, and the batch size."""

import sys
import tempfile
from typing import Any

import torch


class Tokens(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Texts of one length."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        tokens = torch.full((256,), index % 8000)
        return {"input_ids": tokens, "labels": tokens}


def trainer(batch: int) -> None:
    """300,000 steps, with an evaluation after every 5,000."""
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
    )
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=2 * batch,
        max_steps=300_000,
        eval_strategy="steps",
        eval_steps=5000,
        save_steps=50_000,
        bf16=True,
    )
    model = transformers.LlamaForCausalLM(config)
    transformers.Trainer(
        model, arguments, train_dataset=Tokens(800_000), eval_dataset=Tokens(2000)
    ).train()


def resnet(batch: int, *, benchmarks: bool = False) -> None:
    """As many steps as 90 epochs of ImageNet have."""
    import torchvision

    torch.backends.cudnn.benchmark = benchmarks
    model: Any = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(450_000):
        images = torch.empty(batch, 3, 224, 224, device="cuda")
        labels = torch.zeros(batch, dtype=torch.long, device="cuda")
        optimizer.zero_grad()
        loss: Any = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    if sys.argv[1] == "trainer":
        trainer(int(sys.argv[2]))
    else:
        resnet(int(sys.argv[2]), benchmarks=sys.argv[1] == "benchmark")
