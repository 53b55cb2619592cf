"""The small network that DMFA's and NTFA's are made of."""

from itertools import pairwise

import torch
from torch import nn


class Perceptron(nn.Sequential):
    """Affine layers with PReLU between them."""

    def __init__(self, *sizes: int) -> None:
        layers: list[nn.Module] = [nn.Linear(sizes[0], sizes[1])]
        for inputs, outputs in pairwise(sizes[1:]):
            layers += [nn.PReLU(), nn.Linear(inputs, outputs)]
        super().__init__(*layers)

    @property
    def affine(self) -> list[nn.Linear]:
        return [layer for layer in self if isinstance(layer, nn.Linear)]

    @property
    def last(self) -> nn.Linear:
        return self.affine[-1]

    @torch.no_grad()
    def pass_through(self) -> int:
        """Carry as many inputs as fit unchanged to the last layer. Returns how many."""
        passed = min(layer.in_features for layer in self.affine)
        for layer in self.affine[:-1]:
            layer.weight[:passed], layer.bias[:passed] = torch.eye(passed, layer.in_features), 0
        for bend in self:
            if isinstance(bend, nn.PReLU):
                bend.weight.fill_(1)
        return passed
