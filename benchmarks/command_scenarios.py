"""What the command line costs."""

import csv
import json
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from benchmarks.rig import schedule_command


def importing(rig, count=1_000_000):
    """A spreadsheet with local times. A file a tenth as long comes first, to show whether memory grows."""
    rig.start_agent()
    small, large = (_write_table(rig.folder / f"{rows}.csv", rows) for rows in (count // 10, count))
    _, small_mib, _ = _import(rig, small, "--json")
    check_s, _, _ = _import(rig, large, "--dry-run")
    whole_s, large_mib, output = _import(rig, large, "--json")
    assert json.loads(output)["tasks"] == count
    return {
        "rows/s": count / whole_s,
        "rows/s with --dry-run": count / check_s,
        f"peak memory with {count // 10:,} rows, MiB": small_mib,
        f"peak memory with {count:,} rows, MiB": large_mib,
    }


def help_time(_rig, count=20):
    """The median, from starting the installed program to its exit."""

    def once_ms(words):
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("dueline"), *words.split()], check=True, capture_output=True)
        return (time.perf_counter() - started) * 1000

    return {
        f"dueline {words}, ms": statistics.median(once_ms(words) for _ in range(count))
        for words in ("--help", "schedule --help")
    }


def _write_table(path, rows):
    first = datetime.now(UTC) + timedelta(days=30)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Task ID", "Execute at", "Priority", "Payload"])
        for number in range(rows):
            command = schedule_command(None)
            at = f"{first + timedelta(seconds=number):%Y-%m-%d %H:%M:%S}"
            table.writerow([command["task_id"], at, number % 10, json.dumps(command["payload"])])
    return path


def _import(rig, path, flag):
    """Its seconds, its peak memory in MiB, and what it printed."""
    # Tokyo's clocks never change, so every one of the times exists.
    command = rig.command("import", path, "--timezone", "Asia/Tokyo", "--timeout", "5m", flag)
    output = path.with_suffix(".out")
    started, peak = time.perf_counter(), 0
    with output.open("w") as file, psutil.Popen(command, stdout=file) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0, output.read_text()[:1_000]
    return time.perf_counter() - started, peak / 2**20, output.read_text()


SCENARIOS = (importing, help_time)
