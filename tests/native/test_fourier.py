"""Fourier transforms and complex values."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from native import sources
from native.calls import assert_close, in_torch, random


class SpectralConvolution(nn.Module):
    """The layer of a Fourier neural operator, which keeps two corners of the spectrum."""

    def __init__(self, channels=3, modes=4):
        super().__init__()
        self.modes, shape = modes, (channels, channels, modes, modes)
        self.low, self.high = (nn.Parameter(torch.randn(shape, dtype=torch.cfloat)) for _ in "lh")

    def forward(self, x):
        spectrum, m = torch.fft.rfft2(x), self.modes
        mixed = torch.zeros(spectrum.shape, dtype=spectrum.dtype)
        mixed[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.low)
        mixed[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.high)
        return torch.fft.irfft2(mixed, s=(x.size(-2), x.size(-1)))


class CentredSpectralConvolution(SpectralConvolution):
    """The same with the spectrum shifted, so that one block has the modes."""

    def forward(self, x):
        spectrum, m = torch.fft.rfftn(x, dim=[-2, -1], norm="forward"), self.modes
        spectrum, start = torch.fft.fftshift(spectrum, dim=[-2]), x.size(-2) // 2 - m // 2
        mixed = torch.zeros(spectrum.shape, dtype=spectrum.dtype)
        kept = spectrum[:, :, start : start + m, :m]
        mixed[:, :, start : start + m, :m] = torch.einsum("bixy,ioxy->boxy", kept, self.low)
        mixed = torch.fft.ifftshift(mixed, dim=[-2])
        return torch.fft.irfftn(mixed, s=x.shape[-2:], dim=[-2, -1], norm="forward")


@pytest.mark.parametrize("form", ["scripted", pytest.param("exported", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layer", [SpectralConvolution, CentredSpectralConvolution])
def test_one_bundle_of_a_fourier_operator_serves_any_grid(layer, form, tmp_path):
    module, example, path = layer().eval(), torch.randn(2, 3, 16, 12), tmp_path / "net.fpef"
    given = torch.jit.script(module) if form == "scripted" else module
    ferrule.compile(given, example, path, any_size=True)
    model = ferrule.load(path, engine="native")
    for shape in [(2, 3, 16, 12), (3, 3, 9, 21), (2, 3, 150, 200)]:
        assert_close(model(random(*shape)), in_torch(module, random(*shape)))


ON_SPECTRA = [
    "z = torch.fft.fft(x); z.real, z.imag, z.abs(), torch.view_as_real(z[:, 1:40:3])",
    "z = torch.fft.rfft(x); z[:, 5:] = 0; torch.fft.irfft(z, x.size(1)), z[:, :9].real",
    "k = torch.fft.rfftfreq(x.size(1)); torch.fft.irfft(torch.fft.rfft(x) * (1j * k), 50)",
    "z = torch.complex(x, x.sin()); w = torch.fft.ifft(z.conj() / (z + 3), 200); w.angle()",
    "z = torch.polar(x * x, x).exp() + 1; z *= 2j; (z @ z.t()).sum(0).imag, (z / 2).square().real",
    "z = torch.view_as_complex(torch.stack([x, -x], 2)); torch.cat([z, x]).roll(1, 1).imag",
]


@pytest.mark.parametrize("code", sources.mostly_slow(ON_SPECTRA, 2))
@pytest.mark.parametrize("length", [pytest.param(67, marks=pytest.mark.slow), 360])
def test_work_on_complex_values_and_its_gradient_match_torch(code, length, tmp_path):
    module, x = sources.module_of(code, "x"), random(3, length, dtype="float64")
    torch.export.save(torch.export.export(module, (torch.tensor(x),)), tmp_path / "net.pt2")
    model, leaf = sources.load(tmp_path / "net.pt2"), torch.tensor(x, requires_grad=True)
    results = module(leaf)
    assert_close(
        sources.results_of(model, [x]),
        tuple(y.detach().resolve_neg().numpy() for y in results),
        1e-10,
    )
    weights = tuple(random(*y.shape, dtype="float64") for y in results)
    (expected,) = torch.autograd.grad(results, leaf, tuple(map(torch.tensor, weights)))
    assert_close(model.gradient(x, weights), expected.numpy(), 1e-10)


def test_one_bundle_of_a_spectral_filter_serves_grids_up_to_256(tmp_path):
    module = sources.module_of("torch.fft.irfft2(torch.fft.rfft2(x) * 2j, x.shape[-2:])", "x")
    path = tmp_path / "net.fpef"
    ferrule.compile(torch.jit.script(module), torch.randn(2, 16, 20), path, any_size=True)
    model = ferrule.load(path, engine="native")
    for x in (random(2, 16, 20), random(3, 9, 21), random(1, 181, 256)):
        assert_close(sources.results_of(model, [x])[0], sources.plain_results(module, [x])[0])


#: Odd and even, with each radix, with a large prime, and too long for one step.
SHAPES = [(19, 67, 210), (1, 2, 4099), (2, 135, 77), (1, 1, 12000), (17, 1, 4096), (1, 514, 128)]


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", sources.mostly_slow(SHAPES, 6))
def test_long_transforms_and_their_gradients_match_torch(shape, dtype, tmp_path):
    code = (
        "z = torch.fft.rfft2(x); w = torch.fft.ifftn(x, norm='ortho', dim=[1, 2]); "
        "z.real, z.imag, w.real, w.imag, torch.fft.irfft2(z * (1 + 2j), x.shape[1:])"
    )
    module, x = sources.module_of(code, "x"), random(*shape, dtype=dtype)
    torch.export.save(torch.export.export(module, (torch.tensor(x),)), tmp_path / "net.pt2")
    model, leaf = sources.load(tmp_path / "net.pt2"), torch.tensor(x, requires_grad=True)
    results = module(leaf)
    weights = tuple(random(*y.shape, dtype=dtype) for y in results)
    slopes = torch.autograd.grad(results, leaf, tuple(map(torch.tensor, weights)))
    found = (*sources.results_of(model, [x]), model.gradient(x, weights))
    for own, expected in zip(found, (*results, *slopes)):
        expected = expected.detach().resolve_neg().numpy()
        assert abs(own - expected).max() < 30 * np.finfo(dtype).eps * abs(expected).max()


@pytest.mark.parametrize(
    "code",
    ["torch.fft.fft(x)", "z = torch.fft.fft(x); torch.view_as_real(z).mul_(2); z.real"],
    ids=["a complex result", "a write through a real view"],
)
def test_what_pairs_of_reals_cannot_do_is_left_to_torch(code, tmp_path):
    module, x = sources.module_of(code, "x"), random(3, 8)
    model = ferrule.load(sources.save(module, "scripted", [], tmp_path))
    np.testing.assert_allclose(model(x)[0], sources.plain_results(module, [x])[0], 1e-5, 1e-6)
    assert model.engine == "torch"


class ShareOfModes(nn.Module):
    """Mixes channels in a share of the modes, as FourCastNet does, beside the points' places."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3))

    def forward(self, x):
        _, height, width, _ = x.shape
        modes = torch.fft.rfft2(x, dim=(1, 2), norm="ortho")
        middle = height // 2 + 1
        kept = int(middle * 0.5)
        chosen = (slice(None), slice(middle - kept, middle + kept), slice(kept))
        mixed = torch.zeros(modes.shape)
        mixed[chosen] = torch.einsum("...i,io->...o", modes[chosen].real, self.weight).relu()
        spectrum = torch.view_as_complex(torch.stack([mixed, modes.imag], -1))
        y = torch.fft.irfft2(spectrum, s=(height, width), dim=(1, 2), norm="ortho")
        return y + torch.linspace(0, 1, width + 1)[:-1, None]


@pytest.mark.slow
def test_sizes_that_pass_through_int_and_linspace_stay_open_in_a_bundle(tmp_path):
    module = ShareOfModes()
    ferrule.compile(module, torch.randn(1, 10, 20, 3), tmp_path / "net.fpef", any_size=True)
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    for shape in [(1, 10, 20, 3), (3, 13, 21, 3), (1, 16, 16, 3)]:
        x = torch.randn(shape)
        assert_close(model(x.numpy()), module(x).detach().numpy())
