"""The BERT-style transformer over a window's frames."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DROPOUT = 0.1


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.attended = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(
            nn.Linear(width, feedforward), nn.GELU(), nn.Linear(feedforward, width)
        )
        self.feedforward_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, visible: Tensor, kept: slice) -> Tensor:
        """(windows, tokens, width) to the same for the tokens in `kept`."""
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = DROPOUT * self.training
        mixed = F.scaled_dot_product_attention(query[:, :, kept], key, value, visible[:, None, None], dropout)
        x = self.attention_norm(
            x[:, kept] + F.dropout(self.attended(mixed.transpose(1, 2).flatten(2)), dropout)
        )
        return self.feedforward_norm(x + F.dropout(self.feedforward(x), dropout))


class Transformer(nn.Module):
    def __init__(self, window: int, width: int, layers: int, heads: int, feedforward: int) -> None:
        super().__init__()
        self.summary_token = nn.Parameter(0.02 * torch.randn(width))
        self.positions = nn.Parameter(0.02 * torch.randn(window + 1, width))
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(Layer(width, heads, feedforward) for _ in range(layers))

    def forward(self, vectors: Tensor, valid: Tensor, kept: slice = slice(None)) -> Tensor:
        """(windows, frames, width) to (windows, 1 + frames, width), CLS first, cut to the tokens `kept`.

        `valid` (windows, frames) is False for padding.
        """
        x = torch.cat([self.summary_token.expand(len(vectors), 1, -1), vectors.float()], dim=1)
        x = F.dropout(self.norm(x + self.positions[: x.shape[1]]), DROPOUT, self.training)
        visible = F.pad(valid, (1, 0), value=True)
        for layer in self.layers:
            x = layer(x, visible, kept if layer is self.layers[-1] else slice(None))
        return x
