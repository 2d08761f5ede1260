"""Under default options, a 1080p picture's main convolutions get the fastest kind of kernel that a real card has."""

import re
import subprocess

import networks
import pytest

FASTEST = {
    "sm_75": ("conv_mma",),
    "sm_86": ("conv_mma",),
    "sm_89": ("conv_mma",),
    "sm_90": ("conv_tma",),
    "sm_120": ("conv_mma",),
    "rtx3080": ("conv_cooperative",),
    "rx7900": ("conv_cooperative",),
    "rx6800": ("conv_halo_half", "conv_winograd_fused_half"),
    "adreno740": ("conv_halo_half", "conv_winograd_fused_half"),
}


@pytest.fixture(scope="module")
def main_layers(program, tmp_path_factory):
    lister = program.with_name("default_kernels")
    if not lister.exists():
        pytest.skip("default_kernels is built with the tests and the Vulkan back end")
    models = {name: networks.save(name, 1080, 1920, tmp_path_factory.mktemp(name)) for name in ("compact", "rrdb")}

    def find(card, network, precision):
        launches = networks.default_launches(lister, card, models[network], precision)
        families = [launch.family for launch in launches if launch.is_main]
        assert len(families) >= 16
        return set(families)

    return find


@pytest.mark.parametrize("network", ["compact", "rrdb"])
@pytest.mark.parametrize("card", FASTEST)
def test_fp16_gets_the_fastest_units(main_layers, card, network):
    families = main_layers(card, network, "fp16")
    assert all(family.startswith(FASTEST[card]) for family in families), families


@pytest.mark.parametrize("card", ["sm_86", "rx6800"])
def test_fp32_gets_winograd_and_rounds_nothing(main_layers, card):
    assert main_layers(card, "compact", "fp32") == {"conv_winograd_fused"}


@pytest.mark.parametrize("card", ["sm_89", "sm_90", "sm_120", "rtx4060ti", "rtx4090", "rx7900"])
def test_a_large_cache_halves_the_traffic(program, tmp_path, card):
    command = program.with_name("default_kernels"), card, networks.save("compact", 1080, 1920, tmp_path), "fp16"
    if not command[0].exists():
        pytest.skip("default_kernels is built with the tests and the Vulkan back end")
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    tiled, whole = map(int, re.search(r"traffic (\d+), or layer by layer (\d+)", listing).groups())
    assert whole > 34 * 1080 * 1920 * 128
    assert tiled <= whole / 2


def test_hopper_stacks_narrow_layers_and_overlaps_every_epilogue(program, tmp_path):
    lister = program.with_name("default_kernels")
    if not lister.exists():
        pytest.skip("default_kernels is built with the tests and the Vulkan back end")
    launches = networks.default_launches(lister, "sm_90", networks.save("rrdb", 256, 256, tmp_path), "fp16")
    variants = {(*map(int, launch.kernel.split()[1:]), 0, 0, 0, 0, 0)[:8] for launch in launches if launch.is_main}
    assert {variant[0] for variant in variants} == {32, 64}
    for columns, _, _, resident, ping_pong, _, stacks_taps, planar in variants:
        assert stacks_taps == (columns == 32)
        assert resident or ping_pong
        assert not planar
