"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner.

A convolution's inputs are strongly correlated, and undoing that gains more from each step than Adam or Muon do.
"""

import torch
from torch import Tensor, nn

MOMENTUM, SMOOTHING = 0.95, 0.99
STEPS_PER_BASIS = 40


class Soap(torch.optim.Optimizer):
    """For convolution kernels. Each group of parameters has kernels of one shape, which are stacked."""

    def __init__(self, kernels: list[nn.Parameter], lr: float) -> None:
        shapes = dict.fromkeys(kernel.shape for kernel in kernels)
        super().__init__([{"params": [k for k in kernels if k.shape == shape]} for shape in shapes], {"lr": lr})
        self.stacks = [Stack(len(group["params"]), *group["params"][0].flatten(1).shape) for group in self.param_groups]

    def step(self, closure: None = None) -> None:
        for group, stack in zip(self.param_groups, self.stacks, strict=True):
            update = stack.update(torch.stack([kernel.grad.flatten(1) for kernel in group["params"]]))
            for kernel, change in zip(group["params"], update, strict=True):
                kernel.data.mul_(1 - 0.01 * group["lr"]).sub_(change.view(kernel.shape), alpha=group["lr"])


class Stack:
    """The state for several matrices of one shape."""

    def __init__(self, count: int, rows: int, columns: int) -> None:
        self.steps = 0
        self.mean = torch.zeros(count, rows, columns)  # both moments are in the eigenbasis
        self.variance = torch.zeros(count, rows, columns)
        self.covariances = [torch.zeros(count, size, size) for size in (rows, columns)]
        self.left, self.right = (torch.eye(size).expand(count, -1, -1) for size in (rows, columns))

    def update(self, gradient: Tensor) -> Tensor:
        self.steps += 1
        self.covariances[0].baddbmm_(gradient, gradient.mT, beta=SMOOTHING)
        self.covariances[1].baddbmm_(gradient.mT, gradient, beta=SMOOTHING)
        if self.steps % (STEPS_PER_BASIS if self.steps < 1000 else 5 * STEPS_PER_BASIS) == 10:
            self.change_basis()
        rotated = self.left.mT @ gradient @ self.right
        mean = self.mean.lerp_(rotated, 1 - MOMENTUM) / (1 - MOMENTUM**self.steps)
        variance = self.variance.lerp_(rotated.square(), 1 - SMOOTHING) / (1 - SMOOTHING**self.steps)
        return self.left @ (mean / (variance.sqrt() + 1e-12)) @ self.right.mT

    def change_basis(self) -> None:
        left, right = (torch.linalg.eigh(covariance).eigenvectors for covariance in self.covariances)
        to_left, to_right = left.mT @ self.left, self.right.mT @ right
        self.mean = to_left @ self.mean @ to_right
        self.variance = to_left.square() @ self.variance @ to_right.square()
        self.left, self.right = left, right
