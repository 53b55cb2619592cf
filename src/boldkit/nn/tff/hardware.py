"""Which of several ways to the same result this CPU's vector units favour."""

import torch
from torch import Tensor

VECTORS = torch.backends.cpu.get_cpu_capability()
IS_AMD = bool(torch.cpu.get_capabilities().get("sse4a"))  # which no CPU of Intel's has


def lanes(device: torch.device) -> int:
    """How many channels are worth filling with stacked frames.

    With AVX2's 8, the wasted products of a block-diagonal weight cost more than full vectors gain.
    """
    return 16 if device.type == "cpu" and VECTORS == "AVX512" else 1


def favours_products(x: Tensor) -> bool:
    """Whether matrix products beat oneDNN's convolutions, as they do in float32 with AVX2 alone."""
    return (
        VECTORS == "AVX2"
        and x.device.type == "cpu"
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )


def favours_onednn(x: Tensor) -> bool:
    """Whether to take float32 matrix products there, and not in MKL, which is the faster on Intel's CPUs."""
    return (
        VECTORS == "AVX512"
        and IS_AMD
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
    )
