"""A plain training loop, in each of the variants that the tables were measured with."""

import functools
import json
import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from vramcast.workloads.weightless import move_to_gpu, weightless


@dataclass(frozen=True)
class Settings:
    """What differs between the measurements."""

    model: str  # torchvision.NAME, timm.NAME or transformers.CLASS
    batch: int
    size: int  # in pixels or tokens
    config: dict[str, Any] = field(default_factory=dict)
    optimizer: str = ""  # a class of torch.optim, or Adafactor; empty for none
    optimizer_options: dict[str, Any] = field(default_factory=dict)
    clears: str = "first"  # gradients: first, before-backward or last
    keeps_zeros: bool = False  # in place of cleared gradients, as before PyTorch 2.0
    keeps_outputs: bool = True  # until the next step's replace them
    weights: str = "float32"
    autocast: str = ""
    tf32: bool = False  # in matrix products
    cudnn_tf32: bool = True
    # Without it, attention's output is laid out as every kernel of PyTorch 2.1 did.
    flash_attention: bool = True
    softmax_keeps_input: bool = False  # for its backward pass, as before PyTorch 1.11
    parts: int = 1
    checkpoints: bool = False
    is_padded: bool = False
    has_loss: bool = True
    trains: bool = True
    validates: bool = False
    steps: int = 4


class KeepAlive(torch.autograd.Function):
    """Passes a tensor on, and holds another until the backward pass."""

    @staticmethod
    def forward(context: Any, passed: Tensor, held: Tensor) -> Tensor:
        """Makes no copy."""
        context.save_for_backward(held)
        return passed.view_as(passed)

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Only the first has a gradient."""
        return gradient, None


def older_softmax(scores: Tensor, dim: int) -> Any:
    """Today's, and its input kept."""
    return KeepAlive.apply(torch.softmax(scores, dim), scores.detach())


def build(settings: Settings) -> Any:
    """On the GPU."""
    library, name = settings.model.split(".", 1)
    with weightless():
        if library == "torchvision":
            import torchvision

            model = torchvision.models.get_model(name, **settings.config)
        elif library == "timm":
            import timm

            model = timm.create_model(name, **settings.config)
        else:
            import transformers

            kind = getattr(transformers, name)
            model = kind(kind.config_class(**settings.config))
    model.to(getattr(torch, settings.weights))
    move_to_gpu(model)
    if settings.checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": True})
    return model.train(settings.trains)


def make_optimizer(settings: Settings, model: nn.Module) -> Any:
    """None if the settings name none."""
    if settings.optimizer == "Adafactor":
        import transformers

        return transformers.Adafactor(model.parameters(), **settings.optimizer_options)
    if not settings.optimizer:
        return None
    return getattr(torch.optim, settings.optimizer)(
        model.parameters(), **settings.optimizer_options
    )


def next_batch(settings: Settings) -> dict[str, Tensor]:
    """Copied to the GPU."""
    labels = torch.zeros(settings.batch, dtype=torch.long)
    if not settings.model.startswith("transformers."):
        shape = (settings.batch, 3, settings.size, settings.size)
        images = torch.empty(shape, dtype=getattr(torch, settings.weights), device="cuda")
        return {"images": images, "labels": labels.cuda()}
    tokens = torch.randint(1000, (settings.batch, settings.size))
    batch = {"input_ids": tokens}
    if settings.is_padded:
        batch["attention_mask"] = torch.ones_like(tokens)
        batch["attention_mask"][-1, -1] = 0
    if settings.has_loss:
        batch["labels"] = labels if "Classification" in settings.model else tokens.clone()
    elif "ConditionalGeneration" in settings.model:
        batch["decoder_input_ids"] = tokens.clone()
    return {name: tensor.cuda() for name, tensor in batch.items()}


def forward(settings: Settings, model: Any, batch: dict[str, Tensor]) -> tuple[Any, Any]:
    """The outputs and the loss."""
    precision = getattr(torch, settings.autocast or "float16")
    with torch.autocast("cuda", precision, enabled=bool(settings.autocast)):
        if "images" in batch:
            outputs = model(batch["images"])
            return outputs, nn.functional.cross_entropy(outputs, batch["labels"])
        outputs = model(**batch)
        return outputs, outputs.loss


def main(settings: Settings) -> None:
    """Trains, and then validates if asked to."""
    torch.backends.cuda.matmul.allow_tf32 = settings.tf32
    torch.backends.cudnn.allow_tf32 = settings.cudnn_tf32
    torch.backends.cuda.enable_flash_sdp(settings.flash_attention)
    torch.backends.cuda.enable_cudnn_sdp(settings.flash_attention)
    if settings.softmax_keeps_input:
        nn.functional.softmax = older_softmax  # type: ignore[assignment]
    torch.set_grad_enabled(settings.trains)
    model = build(settings)
    optimizer = make_optimizer(settings, model)
    scaler = torch.amp.GradScaler(enabled=bool(settings.autocast))
    clear = functools.partial(model.zero_grad, set_to_none=not settings.keeps_zeros)
    for _ in range(settings.steps):
        for part in range(settings.parts):
            batch = next_batch(settings)
            if settings.clears == "first" and part == 0:
                clear()
            outputs, loss = forward(settings, model, batch)
            if not settings.keeps_outputs:
                del outputs
            if settings.clears == "before-backward" and part == 0:
                clear()
            if settings.trains:
                scaler.scale(loss).backward()
        if optimizer is not None:
            scaler.step(optimizer)
            scaler.update()
        if settings.clears == "last":
            clear()
        torch.cuda.synchronize()
    model.eval()
    for _ in range(2 if settings.validates else 0):
        with torch.no_grad():
            batch = next_batch(settings)
            outputs, loss = forward(settings, model, batch)


main(Settings(**json.loads(sys.argv[1])))
