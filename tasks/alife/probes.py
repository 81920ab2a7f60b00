"""Senses that have to be read inside the world, with the shell alone. They count the shell that reads them."""

import time

from metaharness import Container

# The second of each pair of files is for version 1 of control groups.
_PROBE = """
cd /sys/fs/cgroup
set -- /proc/[0-9]*
read -r used < memory.current || read -r used < memory/memory.usage_in_bytes
read -r most < memory.max || read -r most < memory/memory.limit_in_bytes
if read -r cpu < cpuacct/cpuacct.usage; then cpu=$((cpu / 1000)); else read -r _ cpu < cpu.stat; fi
echo $# $used $most $cpu
"""
PROBED = ("processes", "memory", "cpu")


class Probes:
    def __init__(self, container: Container, cpus: float) -> None:
        self._container, self._cpus = container, cpus
        self._before = time.monotonic(), 0

    def read(self) -> dict[str, object]:
        """`cpu` is the share of the allowance that was used since the last reading. A choked world gives None."""
        words = self._container.run(_PROBE, timeout=5)["stdout"].split()
        if len(words) != 4 or not all(word.isdecimal() for word in words):
            return dict.fromkeys(PROBED)
        processes, used, most, microseconds = map(int, words)
        (then, earlier), now = self._before, time.monotonic()
        self._before = now, microseconds
        share = (microseconds - earlier) / 1e6 / (now - then) / self._cpus
        return {"processes": processes, "memory": {"used": used, "size": most}, "cpu": round(min(1, share), 2)}
