import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from benchmarks.plain_tff import random_vgg, vgg_features
from boldkit import InputError
from boldkit.nn.tff.perceptual import RESNET18, PerceptualLoss


@pytest.fixture
def slices():
    torch.manual_seed(0)
    return torch.randn(3, 20, 24)


def test_a_file_of_vgg16s_layout_gives_its_features(tmp_path, slices):
    vgg = random_vgg() | {"head.fc.weight": torch.zeros(2, 2)}
    save_file(vgg, tmp_path / "model.safetensors")
    loss = PerceptualLoss(str(tmp_path / "model.safetensors"))
    torch.testing.assert_close(loss.features(slices), vgg_features(slices, vgg), atol=1e-4, rtol=1e-4)
    assert not loss.state_dict()  # a bundle never carries these weights


def test_pretrained_resnet18_gives_its_features_and_a_useful_gradient(slices):
    hub = pytest.importorskip("huggingface_hub")
    try:
        weights = load_file(hub.hf_hub_download(RESNET18, "model.safetensors"))
    except Exception as error:
        pytest.skip(f"{RESNET18} did not download: {type(error).__name__}")

    def layer(name, x, stride=1):
        kernel, norm = weights[f"{name}.weight"], name.replace("conv", "bn")
        parts = [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *parts)

    first = layer("conv1", slices[:, None].repeat(1, 3, 1, 1), 2).relu()
    x = F.max_pool2d(first, 3, 2, 1)
    for block in ("layer1.0", "layer1.1"):
        x = (x + layer(f"{block}.conv2", layer(f"{block}.conv1", x).relu())).relu()
    loss = PerceptualLoss(RESNET18)
    torch.testing.assert_close(loss.features(slices), (first, x), atol=1e-3, rtol=1e-3)

    guess = torch.zeros_like(slices).requires_grad_()
    loss(guess, slices).sum().backward()
    assert F.cosine_similarity(-guess.grad.flatten(), slices.flatten(), dim=0) > 0.1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "not a file"),
        (b"not weights", "does not hold VGG16"),
        ({"features.0.weight": torch.zeros(8, 3, 3, 3)}, "has the shape"),
    ],
)
def test_missing_or_wrong_weights_are_a_clear_error(tmp_path, content, message):
    path = tmp_path / "weights.safetensors"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        save_file(content, path)
    with pytest.raises(InputError, match=f"{message}.*perceptual_loss=False"):
        PerceptualLoss(str(path))
