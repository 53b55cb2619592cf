"""Stage 2 where people met one stimulus: from a window, pick out what the others' brains did at that time."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from boldkit.nn.tff.footage import Footage, on_the_clock
from boldkit.nn.tff.inputs import Packed
from boldkit.nn.tff.network import Backbone, Masker
from boldkit.nn.tff.objective import TFFObjective
from boldkit.nn.tff.settings import TFFSettings
from boldkit.training import Terms

_WINDOW_FRAMES = 8
_STEPS_IN_EPOCH = _VALIDATION_STEPS = 8
# The loss is that of the best among these, so that only better tokens can lower it.
_INVERSE_TEMPERATURES = (2.0, 4.0, 7.0, 11.0, 16.0, 23.0, 32.0)

Moment = tuple[int, int, int]
"""A stimulus's number, a run's, and a window's first frame in the stimulus."""


class Agreement(TFFObjective):
    """A contrastive loss against the other people's mean tokens, as the closed-form start gives them."""

    name = "Stage 2"

    @torch.no_grad()
    def __init__(
        self,
        backbone: Backbone,
        masker: Masker,
        settings: TFFSettings,
        stimuli: Sequence[Footage],
        held_out: Sequence[Footage],
        device: torch.device,
    ) -> None:
        self.module, self.backbone, self.masker, self.settings = backbone, backbone, masker, settings
        self.stimuli, self.length = stimuli, min(settings.window, _WINDOW_FRAMES)
        self.whitening = backbone.transformer.whitening[: self.length, : self.length].clone()
        weights, nothing = backbone.projection.state_dict()["weight"].T.clone(), torch.zeros(())
        backbone.to(device).eval()
        self.others, self.moments, self.held_moments = [], self._moments(stimuli), self._moments(held_out)
        for footage in stimuli:
            series = on_the_clock(backbone, masker, footage, weights, nothing, device)
            counts = series.any(dim=2, keepdim=True).float()
            self.others.append(
                ((series.sum(dim=0) - series) / (counts.sum(dim=0) - counts).clamp(min=1)).half()
            )
        self.start_loss = self.validate(device).get("validation_loss", np.inf)
        backbone.cpu()

    def plan(self, rng: np.random.Generator) -> list[list[Moment]]:
        return [self._draw(self.moments, rng) for _ in range(_STEPS_IN_EPOCH)]

    def load(self, keys: Sequence[Moment]) -> tuple[Packed, Tensor, Tensor]:
        """The windows, the others' tokens, and which pairs of windows overlap in the stimulus."""
        spans, means = [], []
        for stimulus, run, first in keys:
            whole = self.stimuli[stimulus].parts[run][0].whole()
            start = int(np.searchsorted(whole.frame_numbers, first))
            spans.append((whole, start, start + self.length))
            means.append(self.others[stimulus][run, first : first + self.length])
        stimuli, _, firsts = torch.tensor(keys).T
        overlaps = (stimuli == stimuli[:, None]) & ((firsts - firsts[:, None]).abs() < self.length / 2)
        targets = self.whitening @ torch.stack(means).float()
        return self.masker.read(spans), targets, overlaps.fill_diagonal_(False)

    def losses(self, batch: tuple[Packed, Tensor, Tensor], progress: float) -> Terms:
        windows = self.masker.unpack(batch[0]).with_noise(self.settings.noise * self.module.training)
        tokens = self.backbone.forward_features(windows)[:, 1:]
        matches = F.normalize(tokens.flatten(1)) @ F.normalize(batch[1].flatten(1)).T
        logits = (matches.new_tensor(_INVERSE_TEMPERATURES)[:, None, None] * matches).masked_fill(
            batch[2], -1e4
        )
        return {"agreement": -logits.log_softmax(dim=2).diagonal(dim1=1, dim2=2).mean(dim=1).max()}

    def validate(self, device: torch.device) -> dict[str, float]:
        if not len(self.held_moments):
            return {}
        rng, total = np.random.default_rng(0), torch.zeros((), device=device)
        for _ in range(_VALIDATION_STEPS):
            windows, *rest = self.load(self._draw(self.held_moments, rng))
            batch = Packed(*(part.to(device) for part in windows)), rest[0].to(device), rest[1].to(device)
            total += self.losses(batch, 1.0)["agreement"]
        return {"validation_loss": total.item() / _VALIDATION_STEPS}

    def _moments(self, stimuli: Sequence[Footage]) -> np.ndarray:
        """(windows, 3): all that have every frame."""
        found = [np.zeros((0, 3), int)]
        for number, footage in enumerate(stimuli):
            is_whole = torch.from_numpy(footage.present).unfold(1, self.length, 1).all(dim=2).numpy()
            found.append(np.insert(np.argwhere(is_whole), 0, number, axis=1))
        return np.vstack(found)

    def _draw(self, moments: np.ndarray, rng: np.random.Generator) -> list[Moment]:
        return [tuple(row) for row in rng.choice(moments, self.settings.batch_size).tolist()]
