"""The training loop of every built-in workload."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, optim

from vramcast import launcher, model_changes, optimizer_choice
from vramcast.mixed_precision import AUTOCAST_TYPES
from vramcast.workloads import groups
from vramcast.workloads.graphs import GraphedModel, StepGraphs, allow_capture_under_ddp
from vramcast.workloads.options import Options
from vramcast.workloads.parallel import place
from vramcast.workloads.workload import Workload


def _step_in_backward(optimizer: optim.Optimizer, _parameter: Tensor) -> None:
    optimizer.step()
    optimizer.zero_grad()


class Trainer:
    """The usual loop: copy a batch, clear the gradients, forward, backward, step."""

    def __init__(self, workload: Workload, options: Options) -> None:
        choice = options.optimizer or workload.optimizer
        optimizer_choice.refuse_conflicts(choice, options.amp, options.accumulate)
        if options.graphs != "off" and options.parallel in ("dp", "fsdp"):
            launcher.refuse(f"CUDA graphs cannot be captured under --parallel {options.parallel}")
        if options.graphs != "off" and launcher.world():
            allow_capture_under_ddp()
        torch.manual_seed(0)
        model_changes.change_as_asked(workload.model)
        self._model = place(workload.model.train(), options)
        self._workload = workload
        self._parts = options.accumulate
        self._autocast_type = AUTOCAST_TYPES[options.amp]
        self.scaler = torch.amp.GradScaler(enabled=options.amp == "fp16")
        self._batch: tuple[Tensor, ...] = ()
        self._loss: Tensor | None = None
        self._steps = 0

        parameters = [one for one in workload.model.parameters() if one.requires_grad]
        is_captured = self._captures_optimizer(options)
        make = functools.partial(optimizer_choice.build, choice, is_captured=is_captured)
        self.optimizer = None if optimizer_choice.steps_in_backward(choice) else make(parameters)
        for parameter in parameters if self.optimizer is None else ():
            hook = functools.partial(_step_in_backward, make([parameter]))
            parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def _captures_optimizer(self, _options: Options) -> bool:
        return False

    def _next_batch(self) -> None:
        self._batch = tuple(tensor.cuda() for tensor in self._workload.next_batch())

    def _clear_gradients(self) -> None:
        if self.optimizer is not None:
            self.optimizer.zero_grad()

    def _forward_and_backward(self, model: Callable[..., Any], *batch: Tensor) -> Tensor:
        precision = self._autocast_type
        with torch.autocast("cuda", precision, enabled=precision is not None):
            self._loss = self._workload.loss(model, *batch)
        self.scaler.scale(self._loss).backward()  # type: ignore[no-untyped-call]
        return self._loss

    def _update(self) -> None:
        if self.optimizer is not None:
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def _train_on_part(self, part: int) -> None:
        if part == 0:
            self._clear_gradients()
        self._forward_and_backward(self._model, *self._batch)
        if part == self._parts - 1:
            self._update()

    def step(self) -> None:
        """As in a `for` loop, the last batch and loss live until the next ones replace them."""
        for part in range(self._parts):
            self._next_batch()
            self._train_on_part(part)
        self._steps += 1


class SplitGraphTrainer(Trainer):
    """The model's passes are replayed, in every step or every other. All else is eager."""

    def __init__(self, workload: Workload, options: Options) -> None:
        super().__init__(workload, options)
        self._graphed = GraphedModel(workload.model, self._model, self._autocast_type)
        self._alternates = options.graphs == "alternate"

    def _train_on_part(self, part: int) -> None:
        if self._alternates and self._steps % 2 == 1:
            super()._train_on_part(part)
            return
        if part == 0:
            self._clear_gradients()
        self._forward_and_backward(self._graphed, *self._batch)
        if part == self._parts - 1:
            self._update()
        elif part == 0:
            self._graphed.detach_gradients()


class WholeGraphTrainer(Trainer):
    """The first step warms up, the second is captured, and from then on the graph is replayed."""

    def __init__(self, workload: Workload, options: Options) -> None:
        super().__init__(workload, options)
        self._graphs = StepGraphs()
        self._updates_in_graph = self._captures_optimizer(options)

    def _captures_optimizer(self, options: Options) -> bool:
        # GradScaler reads back whether the gradients are finite.
        return options.amp != "fp16" and options.accumulate == 1

    def _work(self, *batch: Tensor) -> Tensor:
        loss = self._forward_and_backward(self._model, *batch)
        if self._updates_in_graph:
            self._update()
        return loss

    def _train_on_part(self, part: int) -> None:
        if self._steps == 0:
            with self._graphs.warming_up():
                super()._train_on_part(part)
            return
        # The first part's graph writes the gradients afresh, so they are cleared only to capture.
        name = "write" if part == 0 else "add"
        if not self._graphs.has("write"):
            self._clear_gradients()
        self._graphs.run(name, self._work, self._batch)
        if part == self._parts - 1 and not self._updates_in_graph:
            self._update()


class StageTrainer(Trainer):
    """One stage of a pipeline, by the schedule 1F1B: once it is full, a backward pass follows each
    forward pass. Replicas add up their gradients after the last."""

    def __init__(self, workload: Workload, options: Options) -> None:
        super().__init__(workload, options)
        self._stage: Any = workload.model
        self._group = groups.stage_group(options)
        self._parts = options.accumulate if options.accumulate > 1 else options.stages
        self._ahead = min(options.stages - options.stage - 1, self._parts)
        self._distance = launcher.world() // options.stages

    def _receive(self, like: Tensor, side: int) -> Tensor:
        distributed.recv(like, launcher.rank() + side * self._distance, self._group)
        return like

    def _send(self, tensor: Any, side: int) -> None:
        distributed.send(tensor.detach(), launcher.rank() + side * self._distance, self._group)

    def _forward(self) -> tuple[Tensor, Tensor]:
        (tokens,) = self._workload.next_batch()
        stage, precision = self._stage, self._autocast_type
        if stage.is_first:
            given = tokens.cuda()
        else:
            states = torch.empty(*tokens.shape, stage.width, dtype=stage.dtype, device="cuda")
            given = self._receive(states, -1).requires_grad_()
        with torch.autocast("cuda", precision, enabled=precision is not None):
            result = self._model(given, tokens.cuda() if stage.is_last else None)
        if not stage.is_last:
            self._send(result, 1)
        return given, result

    def _backward(self, given: Tensor, result: Any) -> None:
        if self._stage.is_last:
            self.scaler.scale(result).backward()
        else:
            result.backward(self._receive(torch.empty_like(result), 1))
        if not self._stage.is_first:
            self._send(given.grad, -1)

    def _reduce_gradients(self, *, now: bool) -> None:
        model: Any = self._model
        if hasattr(model, "set_requires_gradient_sync"):
            model.set_is_last_backward(now)
            model.set_reshard_after_backward(now)
            model.set_requires_gradient_sync(now)
        elif hasattr(model, "no_sync"):
            # DDP decides that in the forward pass, which for this micro-batch is long past.
            model.require_backward_grad_sync = False
            if now:
                model.reducer.prepare_for_backward([])

    def step(self) -> None:
        """The stage's neighbours are stand-ins."""
        self._clear_gradients()
        self.scaler.scale(torch.zeros((), device="cuda"))  # each stage has a scale to update
        self._reduce_gradients(now=False)
        waiting = collections.deque(self._forward() for _ in range(self._ahead))
        for part in range(self._parts):
            if part + self._ahead < self._parts:
                waiting.append(self._forward())
            self._reduce_gradients(now=part == self._parts - 1)
            self._backward(*waiting.popleft())
        self._update()


def make_trainer(workload: Workload, options: Options) -> Trainer:
    """The loop that --cuda-graphs or --pp asks for."""
    if options.stages > 1:
        return StageTrainer(workload, options)
    kind = {"off": Trainer, "whole": WholeGraphTrainer}.get(options.graphs, SplitGraphTrainer)
    return kind(workload, options)
