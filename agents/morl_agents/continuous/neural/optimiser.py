"""Training the networks' NumPy weights in place, with PyTorch's gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from morl_agents.continuous.neural.actor import Layers

_LEARNING_RATE = 2e-3
_WARM_UP_UPDATES = 50


class Network:
    """The same layers as PyTorch's parameters, in the same memory."""

    def __init__(self, layers: Layers) -> None:
        self._layers = [[torch.from_numpy(x).requires_grad_() for x in layer] for layer in layers]
        self.parameters = [parameter for layer in self._layers for parameter in layer]

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        for i, (matrix, bias) in enumerate(self._layers):
            x = torch.addmm(bias, x.relu_() if i else x, matrix)
        return x


class Optimiser:
    """AdamW, with a learning rate that warms up."""

    def __init__(self, parameters: list[torch.Tensor], weight_decay: float = 0.0) -> None:
        self._parameters, self._updates = parameters, 0
        self._adam = torch.optim.AdamW(
            parameters, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True
        )

    def descend(self, loss: torch.Tensor, pace: float) -> None:
        """Take one step, at this share of the full learning rate."""
        self._updates += 1
        warmth = min(1.0, self._updates / _WARM_UP_UPDATES)
        self._adam.param_groups[0]["lr"] = _LEARNING_RATE * pace * warmth
        gradients = torch.autograd.grad(loss, self._parameters)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        self._adam.step()


@contextmanager
def one_thread() -> Iterator[None]:
    """Networks this small gain nothing from threads, and lose much when cores are shared."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
