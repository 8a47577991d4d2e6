"""One compilation by Vela's core, in a process of its own: a request on standard input, a reply on standard output.

A fresh process gives the same bytes as the `vela` command, whatever was compiled before. It starts without `site`
and imports next to nothing, so that it costs milliseconds.
"""

from __future__ import annotations

import marshal
import os
import sys

REJECTED = "(the compiler's core)"
"""Ends the message of a failure that the model caused, as opposed to one of the installation."""
_COLUMNS = {
    "source": "id ext_key",
    "perf": "id source_id operator name op_cycles npu_cycles mac_count staging_usage Sram_ac",
    "perf_debug": "id time_index cascade weight_total_bytes scales_total_bytes est_op_cycles_without_buffering "
    "ifm_format ofm_format",
    "tensors": "name memory format start_time end_time start_address size",
}


def main() -> None:
    sys.path[:0], model, architecture, system, options = marshal.loads(sys.stdin.buffer.read())
    from ethosu import regor

    from npu_core.support.parent_watch import attach

    reply, language = attach(), "TOSA" if model[4:8] == b"TOSA" else "TFLITE"
    try:
        result = regor.compile(architecture, model, language, system, options=options, verbose=True)
    except (RuntimeError, ValueError, IndexError) as error:
        sys.exit(f"{error} {REJECTED}")
    report, stored = result.perf_report, result.opt_database.tables
    tables = {}
    for name, columns in _COLUMNS.items():
        positions = [stored[name].header.index(column) for column in columns.split()] if name in stored else []
        tables[name] = [[row[position] for position in positions] for row in stored[name].data] if positions else []
    peaks = {name: memory.peakUsage for name, memory in report.memories.items()}
    totals = (report.totalCycles, report.npuCycles, report.macCount, report.readOnlyPeakUsage, report.encodedWeights)
    with os.fdopen(reply, "wb") as out:
        marshal.dump((result.model, totals, peaks, tables), out)
    os._exit(0)  # freeing the tables one by one would take longer than reading them did


if __name__ == "__main__":
    main()
