"""What booting refuses before it builds anything."""

import pytest

from npu_core.support.errors import InputError
from npu_gate.boot.folder import read_bundle
from npu_gate.boot.library import _LANDMARKS, RuntimeSource
from npu_gate.boot.session import boot_files, read_manifest
from npu_gate.boot.tools import require_tools
from npu_gate.cli import main
from tests.support.models import classifier
from tests.support.reports import judged

KERNELS = "tflite-micro/tensorflow/lite/micro/kernels"


def sources_in(folder, *more):
    for name in (*_LANDMARKS, *more):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return folder


def test_missing_programs_get_the_command_that_installs_them(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"apt-get install gcc-arm-none-eabi .* cmake make qemu-system-arm$"):
        require_tools()


def test_sources_are_found_one_level_down_and_a_missing_part_is_named(tmp_path):
    inner = sources_in(tmp_path / "runtime-src")
    assert RuntimeSource.at(tmp_path) == RuntimeSource.at(inner)
    (inner / "cmsis-core/cmsis_compiler.h").unlink()
    with pytest.raises(InputError, match=r"lacks cmsis-core/cmsis_compiler\.h"):
        RuntimeSource.at(tmp_path)


def test_the_hash_of_the_sources_follows_their_content_and_not_their_place(tmp_path):
    first, second = sources_in(tmp_path / "a"), sources_in(tmp_path / "b")
    assert RuntimeSource.at(first).sha256 == RuntimeSource.at(second).sha256
    (second / "cmsis-nn/Include/arm_nnfunctions.h").write_text("changed")
    assert RuntimeSource.at(first).sha256 != RuntimeSource.at(second).sha256


def test_the_hash_follows_a_link_into_an_sdk(tmp_path):
    root, header = sources_in(tmp_path / "sources"), tmp_path / "sdk/ruy.h"
    header.parent.mkdir()
    (root / "tflite-micro/third_party/ruy").symlink_to(header.parent)
    before = RuntimeSource.at(root).sha256
    header.write_text("new")
    assert RuntimeSource.at(root).sha256 != before


def test_optimised_kernels_replace_the_portable_ones_and_tests_are_left_out(tmp_path):
    names = ("conv.cc", "cmsis_nn/conv.cc", "xtensa/conv.cc", "conv_test.cc", "ethosu.cc", "floor.cc")
    source = RuntimeSource.at(sources_in(tmp_path, *(f"{KERNELS}/{name}" for name in names)))
    kernels = [str(path).partition(f"{KERNELS}/")[2] for path in source.library_files() if KERNELS in str(path)]
    assert kernels == ["cmsis_nn/conv.cc", "ethos_u/ethosu.cc", "floor.cc"]


def test_a_folder_without_a_bundle_or_a_command_without_sources_is_bad_input(tmp_path, capsys):
    judged(classifier(), tmp_path, max_sram=100)
    assert main(["boot", str(tmp_path), "--runtime-source", str(tmp_path)]) == 2
    assert "no firmware bundle" in capsys.readouterr().err
    assert main(["boot", str(tmp_path)]) == 2
    assert "Give --runtime-source" in capsys.readouterr().err


def test_a_bundle_is_not_booted_with_another_compiled_file(tmp_path):
    judged(classifier(), tmp_path)
    (tmp_path / "model_vela.tflite").write_bytes(classifier())
    with pytest.raises(InputError, match="not the file that the bundle was made for"):
        boot_files(read_bundle(tmp_path), None, None, 1)


def test_a_bundle_without_build_files_gets_them_under_its_own_prefix(tmp_path):
    judged(classifier(), tmp_path, symbol_prefix="wake")
    for name in ("bundle.json", "CMakeLists.txt", "wake_runner.cc"):
        (tmp_path / "firmware" / name).unlink()
    files = read_bundle(tmp_path)
    assert read_manifest(files).prefix == "wake" and "firmware/wake_runner.cc" in files
