import pytest

from npu_core.support.errors import InputError
from npu_core.target import resolve_target
from npu_core.vela import Compiler, VelaOptions
from tests.support.models import classifier

INI = """\
[System_Config.Board]
inherit=System_Config.Base
OffChipFlash_clock_scale=0.125

[System_Config.Base]
inherit=System_Config.Ethos_U55_High_End_Embedded
core_clock=400e6
OffChipFlash_clock_scale=0.5

[Memory_Mode.Mine]
inherit=Memory_Mode.Shared_Sram
"""


def target_from(tmp_path, text, **options):
    (tmp_path / "my board.ini").write_bytes(text.encode())
    return resolve_target(
        "ethos-u55-128", vela_config=str(tmp_path / "my board.ini"), **{"system_config": "Board"} | options
    )


def test_inheritance_is_resolved_in_any_order(tmp_path):
    system = target_from(tmp_path, INI).system
    assert (system.clock_hz, system.memory_mode, system.constants, system.arena) == (
        400e6,
        "Mine",
        "OffChipFlash",
        "Sram",
    )
    assert (system.timing("OffChipFlash").clock_scale, system.timing("OffChipFlash").read_latency) == (0.125, 64)


def test_the_sections_name_does_not_change_the_estimate(tmp_path):
    """Given this file as it is, Vela would double the bandwidth because the name does not start with Ethos_U55."""
    targets = (target_from(tmp_path, INI), resolve_target("ethos-u55-128"))
    ours, arms = (Compiler(target).compile(classifier(), VelaOptions()).cycles for target in targets)
    assert ours == arms


def test_a_file_saved_on_windows_gives_the_same_system(tmp_path):
    saved = "\ufeff" + INI.replace("core_clock=400e6", "CORE_CLOCK = 400E6 ; Hz").replace("\n", "\r\n")
    assert target_from(tmp_path, saved).system == target_from(tmp_path, INI).system


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("core_clock", "core_clok", "Did you mean 'core_clock'"),
        ("400e6", "400 MHz", "core_clock must be a positive number"),
        ("400e6", "0", "core_clock must be a positive number"),
        ("System_Config.Ethos_U55_High_End_Embedded", "System_Config.Board", "closes a loop"),
        ("System_Config.Ethos_U55_High_End_Embedded", "System_Config.Gone", "is not there"),
        ("Memory_Mode.Shared_Sram", "Memory_Mode.Dedicated_Sram", "cannot be written"),
        ("core_clock=400e6", "core_clock=1\ncore_clock=2", "already exists"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        target_from(tmp_path, INI.replace(old, new))


def test_a_file_with_several_systems_needs_a_choice(tmp_path):
    with pytest.raises(InputError, match="--system-config"):
        target_from(tmp_path, INI, system_config=None)


MODE = "[Memory_Mode.Mine]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"


@pytest.mark.parametrize("board", ["himax-we2", "alif-e7-he", "renesas-ra8p1"])
def test_a_board_keeps_its_system_unless_the_file_has_one(board, saved):
    own = resolve_target(board).system
    for config in (str(saved(MODE.encode(), "mode.ini")), "Arm/vela.ini"):
        system = resolve_target(board, vela_config=config).system
        assert (system.clock_hz, system.timings) == (own.clock_hz, own.timings)
    text = b"[System_Config.Mine]\ninherit=System_Config.Ethos_U55_Deep_Embedded\ncore_clock=1e6\n"
    assert resolve_target(board, vela_config=str(saved(text, "own.ini"))).system.clock_hz == 1e6


@pytest.mark.parametrize(
    "text", ["[System_Confg.Mine]\ncore_clock=1e6\n", "[system_config.a]\n", "[System_Config]\n", ""]
)
def test_a_misspelt_or_missing_section_is_refused(text, saved):
    with pytest.raises(InputError, match="section"):
        resolve_target("himax-we2", vela_config=str(saved(text.encode(), "mine.ini")))
