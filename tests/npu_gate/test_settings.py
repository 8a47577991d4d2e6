import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_gate import InputError, Settings


@pytest.mark.parametrize(
    "typed",
    [
        262144,
        262144.0,
        "256KiB",
        "256 KiB",
        "256\u00a0KiB",
        " 256KIB ",
        "0.25MiB",
        "262_144",
        "262,144",
        "262 144 B",
        "0x40000",
        "256Ki",
    ],
)
def test_sizes_as_people_type_them(typed):
    assert Settings.of(max_sram=typed).max_sram == 262144


@pytest.mark.parametrize("typed", [2e6, "2e6", "2E6", "2_000_000", "2,000,000", "2M", "2000000 cycles"])
def test_counts_as_people_type_them(typed):
    assert Settings.of(max_cycles=typed).max_cycles == 2_000_000


def test_other_units():
    chosen = Settings.of(
        max_latency="500 us", sparsity="30%", input_scale="1/255", min_accuracy="85 %", minimise="SRAM"
    )
    assert (chosen.max_latency, chosen.sparsity, chosen.input_scale) == (0.5, 0.3, 1 / 255)
    assert (chosen.min_accuracy, chosen.minimise) == (85, "sram")


@pytest.mark.parametrize(
    ("key", "typed", "message"),
    [
        ("max_sram", "256kb", "262,144 or 256,000 bytes. Write 256KiB"),
        ("max_sram", "1,500 MiB", "decimal mark"),
        ("max_sram", "1,5MiB", "with a point"),
        ("max_sram", "256.000", "whole number"),
        ("max_sram", "", "not a number"),
        ("max_sram", -1, "not a number"),
        ("max_sram", True, "not a number"),
        ("max_cycles", float("nan"), "not a number"),
        ("max_latency", 5, "needs a unit"),
        ("min_accuracy", 101, "100"),
        ("sparsity", 30, "less than 1"),
        ("alignment", 24, "power of two"),
        ("minimise", "srm", "Did you mean 'sram'"),
        ("max_growth", "sram=1%,sram=2%", "twice"),
        ("max_srm", 1, "Did you mean 'max_sram'"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_cause(key, typed, message):
    with pytest.raises(InputError, match=message):
        Settings.of(**{key: typed})


def test_a_budget_of_4_gib_or_more_keeps_its_value():
    assert Settings.of(max_dram="4GiB", max_cycles=2**32 + 1).given() == {"max_dram": 2**32, "max_cycles": 2**32 + 1}


CONFIG = "target: ethos-u55-128\nmax-sram: 256 KiB\nmax_cycles: 2e6\nsearch: off\ncalibration: data/my samples.npz\n"


@pytest.mark.parametrize(
    "saved", [CONFIG.encode(), CONFIG.replace("\n", "\r\n").encode("utf-8-sig"), CONFIG.encode("utf-16")]
)
def test_a_config_however_it_was_saved(tmp_path, saved):
    (tmp_path / "gate.yaml").write_bytes(saved)
    assert Settings.load(tmp_path / "gate.yaml", max_cycles=7).given() == {
        "target": ["ethos-u55-128"],
        "max_sram": 262144,
        "max_cycles": 7,
        "search": "off",
        "calibration": str(tmp_path / "data/my samples.npz"),
    }


@pytest.mark.parametrize(
    "text",
    ["max_sram: 1\nmax_sram: 2", "max_sram: 1\nMAX-SRAM: 2", "max_sram:", "budgets: {max_sram: 1}", "max_sram=1"],
)
def test_no_budget_in_a_config_is_ever_dropped(text):
    with pytest.raises(InputError):
        Settings.from_text(text)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    max_sram=st.none() | st.integers(0, 2**40),
    latency=st.floats(1e-6, 1e6),
    input_scale=st.floats(1e-9, 1e9),
    drop=st.floats(0, 100).map(lambda value: round(value, 6)),
    verify=st.booleans(),
)
def test_settings_survive_the_text_that_orchestrators_pass(max_sram, latency, input_scale, drop, verify):
    chosen = Settings.of(
        max_sram=max_sram,
        max_latency=f"{latency}ms",
        input_scale=input_scale,
        max_accuracy_drop=drop,
        verify=verify,
        target="a,b",
        max_growth={"sram": "5%"},
        firmware_operators=[],
        evaluation="données/🙂.npz",
    )
    assert Settings.from_text(chosen.to_text()) == chosen


def test_an_empty_config_file_is_not_taken_for_no_budgets(tmp_path):
    (tmp_path / "gate.yaml").touch()
    with pytest.raises(InputError, match="holds no settings"):
        Settings.load(tmp_path / "gate.yaml", target="ethos-u55-128")
