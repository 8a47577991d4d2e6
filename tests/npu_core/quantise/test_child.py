import logging
import os
import signal
import time

import pytest

from npu_core.quantise.child import run_in_child
from npu_core.support.errors import ToolError


def test_chatter_stays_in_the_child_and_our_log_comes_through(capfd, caplog):
    assert run_in_child("Tool", os.write, 1, b"noise") == 5
    with caplog.at_level(logging.INFO):
        run_in_child("Tool", logging.getLogger("npu_core.quantise").info, "half way")
    assert caplog.messages == ["half way"]
    assert capfd.readouterr() == ("", "")


def test_a_crash_is_a_tool_error():
    with pytest.raises(ToolError, match=r"Tool crashed \(Killed\)"):
        run_in_child("Tool", signal.raise_signal, signal.SIGKILL)


def test_a_hang_is_stopped():
    with pytest.raises(ToolError, match="no progress"):
        run_in_child("Tool", time.sleep, 600, silence_s=0.5)
