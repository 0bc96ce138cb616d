"""Training the networks' NumPy weights in place, with PyTorch's gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from morl_agents.continuous.neural.actor import Layers

_LEARNING_RATE = 2e-3
_WARM_UP_UPDATES = 50
# Every so many updates a gradient is noted, and the axes are turned to follow those noted.
_NOTE_EVERY, _TURN_EVERY = 5, 100
_MEMORY = 0.95


class Network:
    """The same layers as PyTorch's parameters, in the same memory."""

    def __init__(self, layers: Layers) -> None:
        self.layers = [[torch.from_numpy(x).requires_grad_() for x in layer] for layer in layers]

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        for i, (matrix, bias) in enumerate(self.layers):
            x = torch.addmm(bias, x.relu_() if i else x, matrix)
        return x


class Optimiser:
    """Adam along the principal axes of each layer's gradients: one-sided SOAP (Vyas et al., 2024).

    A layer's inputs are strongly correlated, and Adam scales each weight by itself. Along these
    axes they are not, so it also learns the fine differences that tell similar states apart.
    """

    def __init__(self, *networks: Network, weight_decay: float = 0.0) -> None:
        layers = [layer for network in networks for layer in network.layers]
        self._matrices, self._biases = zip(*layers, strict=True)
        self._weight_decay, self._updates = weight_decay, 0
        self._scatters = [torch.zeros(len(matrix), len(matrix)) for matrix in self._matrices]
        self._axes = [torch.eye(len(matrix)) for matrix in self._matrices]
        # Adam moves these from zero, along the axes, and the matrices then follow.
        self._moves = [torch.zeros_like(matrix) for matrix in self._matrices]
        self._adam = torch.optim.Adam([*self._moves, *self._biases], betas=(0.9, 0.99), fused=True)

    def descend(self, loss: torch.Tensor, pace: float) -> None:
        """Take one step, at this share of the full learning rate."""
        gradients = torch.autograd.grad(loss, self._matrices + self._biases)
        n = len(self._matrices)
        if self._updates % _NOTE_EVERY == 0:
            for scatter, gradient in zip(self._scatters, gradients[:n], strict=True):
                scatter.addmm_(gradient, gradient.T, beta=_MEMORY)
            if self._updates % _TURN_EVERY == 0:
                self._turn()
        self._updates += 1
        rate = _LEARNING_RATE * pace * min(1.0, self._updates / _WARM_UP_UPDATES)
        self._adam.param_groups[0]["lr"] = rate

        for move, axes, gradient in zip(self._moves, self._axes, gradients[:n], strict=True):
            move.zero_().grad = axes.T @ gradient
        for bias, gradient in zip(self._biases, gradients[n:], strict=True):
            bias.grad = gradient
        self._adam.step()
        with torch.no_grad():
            for matrix, axes, move in zip(self._matrices, self._axes, self._moves, strict=True):
                matrix.addmm_(axes, move, beta=1 - rate * self._weight_decay)

    def _turn(self) -> None:
        """Find the axes anew, and carry Adam's two moments over to them."""
        for i, move in enumerate(self._moves):
            axes = torch.linalg.eigh(self._scatters[i].double())[1].float()
            turn, self._axes[i] = axes.T @ self._axes[i], axes
            if moments := self._adam.state[move]:
                moments["exp_avg"] = turn @ moments["exp_avg"]
                moments["exp_avg_sq"] = turn.square() @ moments["exp_avg_sq"]


@contextmanager
def one_thread() -> Iterator[None]:
    """Networks this small gain nothing from threads, and lose much when cores are shared."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
