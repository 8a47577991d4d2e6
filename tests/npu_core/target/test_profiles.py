import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from npu_core.estimate import Judge
from npu_core.support.errors import InputError
from npu_core.target import Capacities, MemoryTiming, resolve_target
from npu_core.target.profiles import board_names
from tests.support.corpus import require
from tests.support.models import classifier
from tests.support.reports import judged

VENDOR_INI = """
[System_Config.Board]
core_clock=300e6
axi0_port=Sram
axi1_port=OffChipFlash
OffChipFlash_clock_scale=0.05
"""


@pytest.fixture
def profile(tmp_path):
    def resolve(text, **overrides):
        (tmp_path / "vendor.ini").write_text(VENDOR_INI)
        (tmp_path / "my board.toml").write_bytes(text.encode())
        return resolve_target(str(tmp_path / "my board.toml"), **overrides)

    return resolve


@pytest.mark.parametrize("name", board_names())
def test_every_board_has_a_source_and_compiles_with_its_npus_port_width(name):
    target = resolve_target(name.upper().replace("-", "_"))
    assert (target.name, target.is_board) == (name, True) and target.source and target.description
    assert target.system.system_config.startswith(f"Ethos_{target.npu.family.upper()}")
    assert Judge(target).judge(classifier()).figures.cycles > 0


def test_a_board_has_its_vendors_timing():
    system = resolve_target("alif-e7-hp").system
    assert system.clock_hz == 400e6
    assert system.timings == (MemoryTiming(0.762, 8, 29, 29), MemoryTiming(0.121, 16, 60, 60))


def test_the_manuals_profiles_load(profile):
    manual = (Path(__file__).parents[3] / "docs/targets.md").read_text(encoding="utf-8")
    targets = [profile(text) for text in re.findall("```toml(.*?)```", manual, re.DOTALL)]
    assert [(t.capacities.sram_bytes // 1024, t.system.clock_hz) for t in targets] == [(768, 400e6), (512, 200e6)]
    assert all(f"`{name}`" in manual for name in board_names())


def test_a_profile_changes_a_board(profile):
    text = '\ufeffbase = "himax-we2"\r\nSRAM = "1.5 MiB"\r\ncpu-clock = "200 MHz"\r\n[system]\r\ncore_clock = 2e8\r\n'
    target, board = profile(text), resolve_target("himax-we2")
    assert (target.name, target.npu, target.cpu_clock_hz) == ("my board", board.npu, 200e6)
    assert target.capacities == replace(board.capacities, sram_bytes=3 * 2**19)
    assert (target.system.clock_hz, target.system.timings) == (200e6, board.system.timings)


def test_a_system_table_changes_the_reference_system(profile):
    target = profile('npu = "ethos-u55-64"\nsram = 0x40000\nflash = "2MiB"\n[system]\ncore_clock = "100MHz"')
    assert target.capacities == Capacities(2**18, 2**21, 512 * 2**20)
    assert (target.system.clock_hz, target.system.timings) == (1e8, resolve_target("ethos-u55-64").system.timings)


def test_a_profile_finds_its_vela_ini_beside_it_and_options_override_it(profile):
    text = 'npu = "ethos-u55-128"\nconfig = "vendor.ini"\nmemory_mode = "Shared_Sram"'
    assert (profile(text).system.clock_hz, profile(text).system.renamed_from) == (300e6, "Board")
    assert profile(text, memory_mode="Sram_Only").system.constants == "Sram"
    assert profile(text, system_config="Ethos_U55_Deep_Embedded").system.clock_hz == 200e6


def test_a_board_keeps_its_system_unless_the_profiles_file_has_one(profile, tmp_path):
    (tmp_path / "mode.ini").write_text(
        "[Memory_Mode.Shared_Sram]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0"
    )
    assert (
        profile('base = "himax-we2"\nconfig = "mode.ini"').system.timings == resolve_target("himax-we2").system.timings
    )
    assert profile('base = "corstone-300"\nconfig = "vendor.ini"').system.clock_hz == 300e6


def test_options_override_a_boards_system_but_not_its_capacities(tmp_path):
    (tmp_path / "vendor.ini").write_text(VENDOR_INI)
    target = resolve_target("himax-we2", vela_config=str(tmp_path / "vendor.ini"))
    assert (target.system.clock_hz, target.capacities) == (300e6, resolve_target("himax-we2").capacities)


def test_mlias_profile_keeps_the_cache_size_of_mlias_own_configuration(profile):
    text = 'target = "ethos-u65"\nmac = 512\nmemory_mode = "Dedicated_Sram"\nsystem_config = "Ethos_U65_High_End"'
    target, named = profile(text), resolve_target("mlia-ethos-u65-512")
    assert (target.npu, target.system, target.is_board) == (named.npu, named.system, False)
    assert target.system.cache_bytes == 393216


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('srma = "1MiB"', "no key 'srma'. Did you mean 'sram'"),
        ("sram = 1\nsram = 2\n", "line 3"),
        ("sram = 1\nSRAM = 2", "given twice"),
        ('sram = "256kb"', "could mean"),
        ("sram = 256KiB", "not a profile in TOML"),
        ("sram = -1", "zero or more"),
        ("sram = true", "zero or more"),
        ('flash = "1MiB"', "not sram"),
        ("cpu_clock = 400", "needs a unit"),
        ('cpu_clock = "0Hz"', "cannot be zero"),
        ("memory_mode = []", "text in quotes"),
        ('system = "Board"', "must be a table"),
        ('[system]\nsram = "1MiB"', "belongs above"),
        ("[system]\ncore_clok = 1e8", "Did you mean 'core_clock'"),
        ('[system]\ncore_clock = "1\\n[x]"', "neither a number nor a name"),
        ('[system]\naxi0_port = "Sram"\naxi1_port = "Dram"', "do not set core_clock"),
        ('config = "absent.ini"', "Cannot read"),
        ('base = "himax"', "no target 'himax'"),
        ("mac = 128", "twice"),
        ('cpu = "cortex-m86"', "Did you mean 'cortex-m85'"),
        ('name = "a/b"', "only letters"),
        ('firmware = "stock"', "must be a table"),
        ('[firmware]\nsram = "1MiB"', "belongs above"),
        ("[firmware]\noperator = []", "Did you mean 'operators'"),
        ('[firmware]\noperators = "SOFTMAX"', "a list of names"),
        ('[firmware]\nio_types = ["int9"]', "cannot be 'int9'"),
        ('[firmware]\nweights_in_sram = "false"', "true or false"),
        ("[firmware]\ntflm_date = 2024", "a year and a month"),
        ('[firmware]\nruntime = "onnx"', "cannot be 'onnx'"),
    ],
)
def test_a_mistake_in_a_profile_is_named(profile, text, message):
    with pytest.raises(InputError, match=message):
        profile(f'npu = "ethos-u55-128"\n{text}')


@pytest.mark.parametrize(
    ("name", "message"),
    [("himax-we", "Did you mean 'himax-we2'"), ("no.toml", "Cannot read"), ("v.ini", "vela-config")],
)
def test_an_unknown_target_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        resolve_target(name)


def test_mlias_profile_for_another_kind_of_target_is_refused(profile):
    with pytest.raises(InputError, match="not 'cortex-a'"):
        profile('target = "cortex-a"')


def test_a_profile_may_be_a_url_but_then_names_no_program(tmp_path):
    path = tmp_path / "board.toml"
    path.write_text('base = "himax-we2"')
    assert judged(classifier(), target=path.as_uri()).target.name == "board"
    path.write_text('base = "himax-we2"\nvela_executable = "vela"')
    with pytest.raises(InputError, match="may not name a program"):
        judged(classifier(), target=path.as_uri())


@pytest.mark.integration
@pytest.mark.parametrize("base", ["alif-e7-he", "nxp-imx93"])
def test_a_vendors_older_vela_makes_the_build_and_the_report_says_how(base, tmp_path):
    vela = Path(__file__).parents[3] / ".tools/vela-3.12/bin/vela"
    require(vela.exists(), "Vela 3.12, which .ci/install-tools installs")
    (tmp_path / "board.toml").write_text(f'base = "{base}"\nvela_executable = "{vela}"')
    report = judged(classifier(), tmp_path / "out", target=str(tmp_path / "board.toml"), verify=True)
    assert (report.passed, report.compiler.version, report.verification.status) == (True, "3.12.0", "identical")
    assert report.figures.cycles > 0
    subprocess.run([vela, "model.tflite", *report.compiler.arguments], cwd=tmp_path / "out", check=True)
    assert (tmp_path / "out/output/model_vela.tflite").read_bytes() == (tmp_path / "out/model_vela.tflite").read_bytes()
