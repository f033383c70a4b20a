"""The CPU quota of a container or a service, which Linux keeps in control groups.

A process under a quota still sees every CPU of the machine, and is paused once its threads have used up their time.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
_USUAL_MOUNTS = (("sys/fs/cgroup", ""), ("sys/fs/cgroup/cpu", "cpu"))  # The controller of version 2 has no name.

# A line of /proc/self/mountinfo, and one of /proc/self/cgroup.
_MOUNT = re.compile(r"\S+ \S+ \S+ (?P<top>/\S*) /(?P<folder>\S*) .* - (?P<kind>cgroup2?) \S* (?P<controllers>\S+)")
_MEMBERSHIP = re.compile(r"\d+:(?P<controllers>[^:]*):(?P<group>/.*)")


@functools.cache
def cpu_quota() -> int | None:
    """Returns the CPUs' worth of time that this process may use, rounded up, or None if it has no known limit."""
    return min(filter(None, map(_quota_in, _group_folders())), default=None)


def _quota_in(folder: Path) -> int | None:
    # Version 2 keeps both numbers in one file. "No limit" is written as "max" there, and as -1 in version 1.
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    try:
        allowed, period = map(int, text.split())
    except ValueError:
        return None
    return -(-allowed // period) if allowed > 0 and period > 0 else None


def _group_folders() -> Iterator[Path]:
    """Yields the folders of this process's groups and of all groups above them, whose limits bind it too."""
    groups: dict[str, str] = {}
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        if member := _MEMBERSHIP.fullmatch(line):
            groups |= dict.fromkeys(member["controllers"].split(","), member["group"])
    mounts = list(_mounts()) or [(_ROOT / folder, "/", name) for folder, name in _USUAL_MOUNTS]
    for folder, top, controller in mounts:
        yield folder
        group = PurePosixPath(groups.get(controller, top))
        if group.is_relative_to(top) and ".." not in group.parts:
            for name in group.relative_to(top).parts:
                folder /= name
                yield folder


def _mounts() -> Iterator[tuple[Path, str, str]]:
    """Yields the folder of each mount that can limit CPU time, the group that it shows, and its controller."""
    for line in _read(_ROOT / "proc/self/mountinfo").splitlines():
        mount = _MOUNT.match(line) if " - cgroup" in line else None
        if mount and (mount["kind"] == "cgroup2" or "cpu" in mount["controllers"].split(",")):
            controller = "" if mount["kind"] == "cgroup2" else "cpu"
            yield _ROOT / _unescape(mount["folder"]), _unescape(mount["top"]), controller


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except (OSError, ValueError):
        return ""
