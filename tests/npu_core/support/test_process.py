import logging
import os
import signal
import time

import pytest

from npu_core.support.errors import InputError, require_extra
from npu_core.support.process import ChildError, ChildTimeoutError, call_in_child

pytestmark = pytest.mark.parametrize("fork", [False, True])


def test_chatter_stays_in_the_child_and_our_log_comes_through(capfd, caplog, fork):
    assert call_in_child("Tool", os.write, 1, b"noise", fork=fork) == 5
    with caplog.at_level(logging.INFO):
        call_in_child("Tool", logging.getLogger("npu_core.quantise").info, "half way", fork=fork)
    assert caplog.messages == ["half way"]
    assert capfd.readouterr() == ("", "")


def test_large_results_and_our_errors_come_back(fork):
    assert call_in_child("Tool", bytes, 3 * 2**20, fork=fork) == bytes(3 * 2**20)
    with pytest.raises(InputError, match="needs the 'extra' extra"):
        call_in_child("Tool", require_extra, "extra", "not_installed", "This", fork=fork)


def test_a_crash_is_a_tool_error(fork):
    with pytest.raises(ChildError, match=r"Tool crashed \(Killed\)") as raised:
        call_in_child("Tool", signal.raise_signal, signal.SIGKILL, fork=fork)
    assert raised.value.signal_number == signal.SIGKILL
    with pytest.raises(ChildError, match=r"Tool failed: .*ZeroDivisionError"):
        call_in_child("Tool", divmod, 1, 0, fork=fork)


def test_a_hang_is_stopped(fork):
    with pytest.raises(ChildTimeoutError, match="no progress"):
        call_in_child("Tool", time.sleep, 600, silence_s=0.3, fork=fork)
