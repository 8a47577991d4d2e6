import pytest

from npu_gate.settings.groups.compile import CompileSettings


def test_names_are_taken_as_users_type_them():
    assert CompileSettings(skip_rewrites="Folded-Columns, tiling").skip_rewrites == ("folded_columns", "tiling")


def test_a_misspelt_name_is_refused_with_the_nearest():
    with pytest.raises(ValueError, match="folded_columns"):
        CompileSettings(skip_rewrites="folded_colums")
