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
