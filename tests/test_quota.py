"""CPU quotas, read from mock control groups."""

import ctypes
import os
import sys

import pytest
import torch

import softreduce as sr
from softreduce._cpu.runtime import openmp, quota, threads

MOUNT_2 = "30 24 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
MOUNT_1 = (
    "35 27 0:31 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "36 27 0:32 {top} /sys/fs/cgroup/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"
)


def version_2(limits, group="/", top="/"):
    files = {f"sys/fs/cgroup/{folder}/cpu.max": f"{limit}\n" for folder, limit in limits.items()}
    return files | {"proc/self/cgroup": f"0::{group}\n", "proc/self/mountinfo": MOUNT_2.format(top=top)}


def version_1(limits, group="/", top="/"):
    files = {"proc/self/cgroup": f"4:cpu,cpuacct:{group}\n3:cpuset:/other\n0::/\n"}
    for folder, limit in limits.items():
        files[f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_quota_us"] = f"{limit}\n"
        files[f"sys/fs/cgroup/cpu,cpuacct/{folder}/cpu.cfs_period_us"] = "100000\n"
    return files | {"proc/self/mountinfo": MOUNT_1.format(top=top)}


CASES = {
    "v2": (version_2({"": "200000 100000"}), 2),
    "v2 unlimited": (version_2({"": "max 100000"}), None),
    "v2 fraction": (version_2({"": "125000 50000"}), 3),
    "v2 below one": (version_2({"": "1000 100000"}), 1),
    "v2 limit above": (version_2({"a": "3 1", "a/b": "max 1", "a/b/c": "8 1", "a/sibling": "1 1"}, "/a/b/c"), 3),
    "v2 limit below": (version_2({"a": "8 1", "a/b": "4 1"}, "/a/b"), 4),
    "v2 outside the namespace": (version_2({"": "4 1", "../x": "1 1"}, "/../x"), 4),
    "v2 odd names": (version_2({"c:d": "5 1"}, "/a b/c:d", top=r"/a\040b"), 5),
    "v1": (version_1({"": 400000}), 4),
    "v1 unlimited": (version_1({"": -1}), None),
    "v1 nested": (version_1({"": -1, "a": 200000, "a/b": -1, "other": 100000}, "/a/b"), 2),
    "v1 in Docker": (version_1({"": 600000, "job": 300000}, "/docker/1f/job", top="/docker/1f"), 3),
    "v2 without /proc": ({"sys/fs/cgroup/cpu.max": "2 1"}, 2),
    "v1 without /proc": ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "3", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1"}, 3),
    "nothing": ({}, None),
    "odd limits": (version_2({"": "", "a": "1 0", "a/b": "x y z", "a/b/c": "7"}, "/a/b/c"), None),
    "odd /proc": ({"proc/self/cgroup": "\0:\n1:cpu\n0::/\0", "proc/self/mountinfo": "1 - cgroup\n - cgroup2\n"}, None),
}


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """Shows a machine with 32 CPUs and the given files."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        quota.cpu_quota.cache_clear()

    monkeypatch.setattr(quota, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    monkeypatch.setattr(threads, "_from_environment", lambda: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield write
    quota.cpu_quota.cache_clear()


@pytest.mark.parametrize("case", CASES)
def test_the_default_thread_count(case, lay_out):
    files, expected = CASES[case]
    lay_out(files)
    assert quota.cpu_quota() == expected
    counts = {sr.get_num_threads(), *(threads.threads_for(10**9, on_tensors)[0] for on_tensors in (False, True))}
    assert counts == {expected or 32}


def test_a_chosen_count_overrides_the_quota(lay_out, monkeypatch):
    lay_out(version_2({"": "2 1"}))
    monkeypatch.setattr(threads, "_chosen", 5)
    assert sr.get_num_threads() == threads.threads_for(10**9, on_tensors=True)[0] == 5


def test_threads_sleep_at_once_where_time_is_scarce(lay_out):
    lay_out({})
    assert threads.pool_patience(32) > 0
    assert threads.pool_patience(33) == 0
    lay_out(version_2({"": "2 1"}))
    assert threads.pool_patience(2) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="torch's team is borrowed on Linux only")
def test_the_team_of_torch_is_used_whole_or_not_at_all(lay_out, monkeypatch):
    teams = []
    entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, ctypes.c_uint)(lambda _, __, size: teams.append(size))
    monkeypatch.setattr(openmp, "_entry", lambda: openmp.Team(ctypes.cast(entry, ctypes.c_void_p).value, rank=0))
    x = torch.ones(600, 1024)
    lay_out(version_2({"": "2 1"}))
    assert (sr.softmax(x) == 1 / 1024).all()
    assert teams == []
    lay_out(version_2({"": "max 1"}))
    sr.softmax(x)
    assert teams == [32]
