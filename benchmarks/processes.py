"""What another process has used, read from outside it. Linux only."""

import re
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Over all its threads, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)  # the kernel's id for a process's CPU clock


def peak_mebibytes(pid: int) -> float:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024
