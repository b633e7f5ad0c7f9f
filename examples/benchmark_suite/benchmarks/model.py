"""What the models share: an image classifier, trained under AMP with plain SGD."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class BenchmarkModel:
    """A subclass gives the network and its batch size."""

    DEFAULT_TRAIN_BSIZE: int

    def __init__(self, batch_size: int | None, cuda_graphs: bool) -> None:
        batch_size = batch_size or self.DEFAULT_TRAIN_BSIZE
        with torch.device("cuda"):
            self._network = self.build()
            self._images = torch.randn(batch_size, 3, 224, 224)
            self._labels = torch.randint(1000, (batch_size,))
        self._optimizer = torch.optim.SGD(self._network.parameters())
        self._cuda_graphs = cuda_graphs
        self._eager = self._network.forward
        self._graphed: Callable[[Tensor], Tensor] | None = None

    def build(self) -> nn.Module:
        """With random weights."""
        raise NotImplementedError

    def _choose_forward(self, optimized: bool) -> None:
        self._network.forward = self._eager
        if not (optimized and self._cuda_graphs):
            return
        if self._graphed is None:
            torch.cuda.make_graphed_callables(self._network, (self._images,))
            self._graphed = self._network.forward
        self._network.forward = self._graphed

    def train(self, optimized: bool) -> None:
        """One step."""
        self._optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            self._choose_forward(optimized)
            logits = self._network(self._images)
            loss = nn.functional.cross_entropy(logits, self._labels)
        loss.backward()
        self._optimizer.step()
