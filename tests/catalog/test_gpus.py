import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_predict.catalog.lookup import Catalog

CATALOG = Catalog()

ONE_CARD = [
    [
        "v100",
        "V100",
        "Tesla V100-SXM2-32GB",
        "tesla_v100-sxm2-32gb",
        "gpu_v100",
        "v100-32g",
        "v100_32",
        "v100l",
        "v100sxm232gb",
        "teslav100",
        "Tesla V100-SXM2-32GB-LS",
    ],
    [
        "a100_80gb",
        "A100-80GB",
        "NVIDIA A100-SXM4-80GB",
        "a100-80",
        "a10080gb",
        "a100_80g",
        "GPU_SKU:A100_SXM4",
        "a100",
    ],
    ["NVIDIA A100 80GB PCIe", "A100-80GB-PCIe", "nvidia_a100_80gb_pcie", "a100-pci-e"],
    ["nvidia_h100_80gb_hbm3", "NVIDIA H100 80GB HBM3", "H100-80GB", "h100", "h100_sxm_80", "H100-SXM5"],
    ["NVIDIA GeForce RTX 2080 Ti", "RTX2080Ti", "rtx_2080_ti", "2080ti", "gpu_2080ti"],
    ["Quadro RTX 6000", "RTX6000", "quadro_rtx_6000"],
    ["NVIDIA RTX A6000", "a6000", "rtxa6000", "rtx_a6000"],
    ["NVIDIA RTX 6000 Ada Generation", "rtx6000ada", "rtx_6000_ada", "6000ada"],
    ["NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx_pro_6000"],
    ["NVIDIA TITAN Xp", "TITANXp", "titan_xp"],
    ["NVIDIA L40S", "l40s", "gpu-l40s"],
    ["NVIDIA L40", "l40", "L 40"],
    ["NVIDIA GH200 480GB", "gh200"],
    ["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "a100_1g.5gb", "nvidia_a100_1g.5gb", "a100-mig-1g.5gb"],
    ["AMD Instinct MI250X", "mi250x"],
    ["NVIDIA Z900-SXM9-512GB", "z900", "z900_512gb"],
]
DIFFERENT = [
    [
        "a10",
        "a100",
        "a1000",
        "NVIDIA RTX A1000",
        "A10G",
        "a30",
        "a40",
        "NVIDIA A40-8Q",
        "NVIDIA RTX A4000",
        "a800",
    ],
    ["l4", "l40", "l40s", "t4", "p4", "p40", "p100", "v100", "Tesla V100S-PCIE-32GB", "Quadro GV100"],
    ["Quadro RTX 6000", "RTX A6000", "RTX 6000 Ada Generation", "RTX PRO 6000 Blackwell Server Edition"],
    [
        "rtx3090",
        "rtx3090ti",
        "rtx4090",
        "NVIDIA GeForce RTX 4090 Laptop GPU",
        "titan_x",
        "titan_xp",
        "titan_v",
    ],
    ["a100", "a100_1g.5gb", "a100_1g.10gb", "a100_3g.20gb", "1g.10gb", "h100_1g.10gb"],
    ["a100_40gb", "a100_80gb"],
    ["A100-SXM4-80GB", "A100-80GB-PCIe"],
    ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H100 NVL", "h200", "gh200"],
    ["none", "gpu", "nvidia", ""],
]


@pytest.mark.parametrize("names", ONE_CARD, ids=lambda names: names[0])
def test_spellings_of_one_card_match_each_other(names):
    for name in names:
        for other in names:
            assert CATALOG.matching_gpus(name, ["A16", other]) == (other,), name


@pytest.mark.parametrize("names", DIFFERENT, ids=lambda names: names[0])
def test_different_cards_never_match(names):
    for name in names:
        assert CATALOG.matching_gpus(name, [other for other in names if other != name]) == (), name


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("a100", ("A100-40GB", "A100-80GB", "A100-80GB-PCIe")),
        ("a100_80gb", ("A100-80GB",)),
        ("NVIDIA A100 80GB PCIe", ("A100-80GB-PCIe",)),
        ("NVIDIA A100-SXM4-80GB", ("A100-80GB",)),
    ],
)
def test_only_the_best_matches_are_given(name, best):
    assert CATALOG.matching_gpus(name, ["A10", "A100-40GB", "A100-80GB", "A100-80GB-PCIe"]) == best


@given(st.text(max_size=40))
def test_any_name_matches_itself_and_never_raises(name):
    assert CATALOG.matching_gpus(name, [name]) == (name,)
    assert all(card.memory_mib > 0 for card in CATALOG.gpu_variants(name))


def test_an_open_name_has_every_variant_and_the_largest_memory():
    assert {card.memory_gb for card in CATALOG.gpu_variants("a100")} == {40, 80}
    assert CATALOG.gpu("a100").memory_mib == 80 * 1024
    assert CATALOG.gpu("NVIDIA A100-PCIE-40GB").power_w == 250


@pytest.mark.parametrize(
    "name", ["none", "", "gpu", "epyc", "ib", "a1000", "a100_64gb", "1g.10gb", "l4_1g.6gb"]
)
def test_other_words_have_no_datasheet(name):
    assert CATALOG.gpu(name) is None


def test_a_slice_has_its_share_of_the_card_and_no_power():
    piece = CATALOG.gpu("NVIDIA A100-SXM4-40GB MIG 3g.20gb")
    assert (piece.memory_gb, piece.power_w) == (20, None)
    assert (piece.bf16, piece.bandwidth_gb_s) == pytest.approx((312 * 3 / 7, 1555 / 2))


def test_a_precision_without_units_runs_on_wider_ones():
    v100, a100 = CATALOG.gpu("V100-SXM2-32GB"), CATALOG.gpu("a100")
    assert [v100.tflops(p) for p in ("fp16", "bf16", "tf32", "int4")] == [125, 15.7, 15.7, None]
    assert a100.tflops("fp8") == 312


def test_a_site_maps_its_own_words():
    catalog = Catalog(gpu_names={"Big-One": "A100 80GB PCIe", "rtx6000": "RTX 6000 Ada"})
    assert catalog.gpu("big_one").name == "A100-PCIe-80GB"
    assert catalog.matching_gpus("big-one", ["A100-40GB", "NVIDIA A100 80GB PCIe"]) == (
        "NVIDIA A100 80GB PCIe",
    )
    assert catalog.matching_gpus("NVIDIA A100 80GB PCIe", ["big-one"]) == ("big-one",)
    assert catalog.gpu("rtx6000").memory_gb == 48
    assert catalog.gpu("Quadro RTX 6000").memory_gb == 24
