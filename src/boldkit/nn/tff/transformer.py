"""The transformer over a window's frames: BERT's, as published, or one that starts as a whitening of time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boldkit.nn.tff.dense import Dense
from boldkit.nn.tff.settings import TFFSettings

DROPOUT = 0.1


class Layer(nn.Module):
    def __init__(self, settings: TFFSettings) -> None:
        super().__init__()
        width, self.heads, self.norms_first = settings.width, settings.n_heads, settings.norm == "pre"
        self.query_key_value = Dense(width, 3 * width)
        self.attended = Dense(width, width)
        self.attention_norm = nn.LayerNorm(width)
        last = Dense(settings.feedforward, width)
        self.feedforward = nn.Sequential(Dense(width, settings.feedforward), nn.GELU(), last)
        self.feedforward_norm = nn.LayerNorm(width)
        if self.norms_first:  # so that an untrained layer leaves its input nearly as it is
            for parameter in (*self.attended.parameters(), *last.parameters()):
                parameter.data *= 0.1

    def forward(self, x: Tensor, visible: Tensor, kept: slice) -> Tensor:
        """(windows, tokens, width) to the same for the tokens in `kept`."""
        if self.norms_first:
            x = x[:, kept] + self._attend(self.attention_norm(x), visible, kept, 0.0)
            return x + self.feedforward(self.feedforward_norm(x))
        dropout = DROPOUT * self.training
        x = self.attention_norm(x[:, kept] + F.dropout(self._attend(x, visible, kept, dropout), dropout))
        return self.feedforward_norm(x + F.dropout(self.feedforward(x), dropout))

    def _attend(self, x: Tensor, visible: Tensor, kept: slice, dropout: float) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query[:, :, kept], key, value, visible[:, None, None], dropout)
        return self.attended(mixed.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    """With norms first, frame t's token starts as what earlier frames did not predict of it.

    BOLD is so smooth that neighbouring frames are nearly copies, and a network would not find their
    differences in a small study. `whitening` is lower triangular, and set once from the training scans.
    """

    whitening: Tensor

    def __init__(self, settings: TFFSettings) -> None:
        super().__init__()
        self.norms_first = settings.norm == "pre"
        self.summary_token = nn.Parameter(0.02 * torch.randn(settings.width))
        size = 0.3 if self.norms_first else 0.02
        self.positions = nn.Parameter(size * torch.randn(settings.window + 1, settings.width))
        if self.norms_first:
            self.register_buffer("whitening", torch.eye(settings.window))
        else:
            self.norm = nn.LayerNorm(settings.width)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.n_layers))

    def forward(
        self, vectors: Tensor, valid: Tensor, kept: slice = slice(None), summary: Tensor | None = None
    ) -> Tensor:
        """(windows, frames, width) to (windows, 1 + frames, width), CLS first, cut to the tokens `kept`.

        `valid` (windows, frames) is False for padding. `summary` (windows, width) is added to CLS.
        """
        length, frames = vectors.shape[1], vectors.float()
        first = self.summary_token.expand(len(vectors), -1)
        if self.norms_first:
            with torch.autocast(vectors.device.type, enabled=False):
                frames = self.whitening[:length, :length] @ frames
        positions = self.positions[: length + 1]
        x = torch.cat([(first if summary is None else first + summary)[:, None], frames], dim=1) + positions
        if not self.norms_first:
            x = F.dropout(self.norm(x), DROPOUT, self.training)
        # With norms first no frame reads CLS, so that what pre-training taught holds whatever CLS is given.
        visible = F.pad(valid, (1, 0), value=not self.norms_first)
        for layer in self.layers:
            x = layer(x, visible, kept if layer is self.layers[-1] else slice(None))
        x = x if self.layers else x[:, kept]
        return x - positions[kept] if self.norms_first else x

    def in_time(self, tokens: Tensor) -> Tensor:
        """(windows, frames, width) tokens with the whitening undone, so that they are a series again."""
        if not self.norms_first:
            return tokens
        length = tokens.shape[1]
        with torch.autocast(tokens.device.type, enabled=False):
            identity = torch.eye(length, device=tokens.device)
            colouring = torch.linalg.solve_triangular(self.whitening[:length, :length], identity, upper=False)
            return colouring @ tokens.float()
