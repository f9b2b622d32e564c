"""The threads that run the pieces of parallel kernels.

The calling thread works too, and waits only for pieces that another has begun. So a helper that is asleep, or has
lost its core, or did not survive a fork, costs speed and never an answer. Each thread starts on a range of its own,
which keeps the same data in the same cache from one kernel to the next, and then steals from the ends of the others'.
"""

from __future__ import annotations

import ctypes
import math
import os
import platform
import timeit
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from ...support.native import held_lock, never_free, python_function, start_thread
from .emit.builder import Source
from .llvm import MachineCode, host

_MOST_THREADS = 16
_SECONDS_AWAKE = 200e-6  # without work, before a helper sleeps; spinning for longer would starve other programs
_SECONDS_WAITING = 50e-6  # for a helper's piece, before the caller gives up its core, which that helper may need
_WORDS_IN_A_ROW = 16  # so that no two rows lie in one cache line

# Row 0 of the table is the job: task, arguments, pieces done. Row 1: whether a job is on, and the limits on spinning.
# Then each thread has a row: its pieces as first | stop << 32, whether it is asleep, and the lock it sleeps on.
_SOURCE = Template("""
$declarations
@table = global [$rows x [$words x i64]] zeroinitializer, align 128
@acquire = global ptr null
@release = global ptr null
@held_lock = global ptr null

define internal ptr @word(i64 %row, i64 %column) alwaysinline {
  %word = getelementptr [$words x i64], ptr @table, i64 %row, i64 %column
  ret ptr %word
}

; Runs pieces until there are none to take. Returns whether there were any.
define internal i1 @work(i64 %me) {
start:
  br label %look
look:
  %turn = phi i64 [0, %start], [%next_turn, %empty], [%turn, %take], [%turn, %run]
  %any = phi i1 [false, %start], [%any, %empty], [%any, %take], [true, %run]
  %shifted = add i64 %me, %turn
  %owner = urem i64 %shifted, $threads
  %row = add i64 %owner, 2
  %place = call ptr @word(i64 %row, i64 0)
  %range = load atomic i64, ptr %place monotonic, align 8
  %first = and i64 %range, 4294967295
  %stop = lshr i64 %range, 32
  %is_left = icmp ult i64 %first, %stop
  br i1 %is_left, label %take, label %empty
take:
  %is_mine = icmp eq i64 %turn, 0
  %last = sub i64 %stop, 1
  %piece = select i1 %is_mine, i64 %first, i64 %last
  %change = select i1 %is_mine, i64 1, i64 -4294967296
  %smaller = add i64 %range, %change
  %attempt = cmpxchg ptr %place, i64 %range, i64 %smaller acq_rel monotonic
  %is_taken = extractvalue {i64, i1} %attempt, 1
  br i1 %is_taken, label %run, label %look
run:
  %task = load ptr, ptr $task
  %arguments = load ptr, ptr $arguments
  call void %task(ptr %arguments, i64 %piece)
  atomicrmw add ptr $done, i64 1 release
  br label %look
empty:
  %next_turn = add i64 %turn, 1
  %is_over = icmp eq i64 %next_turn, $threads
  br i1 %is_over, label %end, label %look
end:
  ret i1 %any
}

; Looks for work until there has been none for so many rounds.
define void @spin(i64 %me, i64 %rounds) {
start:
  br label %again
again:
  %idle = phi i64 [0, %start], [%now_idle, %again]
  %any = call i1 @work(i64 %me)
  $pause
  %more = add i64 %idle, 1
  %now_idle = select i1 %any, i64 0, i64 %more
  %is_tired = icmp uge i64 %now_idle, %rounds
  br i1 %is_tired, label %end, label %again
end:
  ret void
}

; The life of a helper: spin, sleep until it is woken, and spin again.
define void @serve(ptr %number) {
start:
  %me = ptrtoint ptr %number to i64
  %row = add i64 %me, 2
  %asleep = call ptr @word(i64 %row, i64 1)
  %lock_place = call ptr @word(i64 %row, i64 2)
  %lock = load ptr, ptr %lock_place
  %rounds = load i64, ptr $rounds_awake
  br label %again
again:
  call void @spin(i64 %me, i64 %rounds)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %acquire = load ptr, ptr @acquire
  call i32 %acquire(ptr %lock, i64 -1, i32 0)
  br label %again
}

; Deals the pieces out, wakes the helpers, works and waits. If another call has the helpers, it works alone.
define void @parallel_for(ptr %task, ptr %arguments, i64 %count, i1 %wants_help) {
start:
  br i1 %wants_help, label %ask, label %alone
ask:
  %was_on = atomicrmw xchg ptr $is_on, i64 1 acquire
  %is_free = icmp eq i64 %was_on, 0
  br i1 %is_free, label %post, label %alone
alone:
  %piece = phi i64 [0, %start], [0, %ask], [%next_piece, %alone]
  call void %task(ptr %arguments, i64 %piece)
  %next_piece = add i64 %piece, 1
  %is_last = icmp eq i64 %next_piece, %count
  br i1 %is_last, label %end, label %alone
post:
  store ptr %task, ptr $task
  store ptr %arguments, ptr $arguments
  store atomic i64 0, ptr $done monotonic, align 8
  br label %deal
deal:
  %thread = phi i64 [0, %post], [%next_thread, %dealt]
  %first = phi i64 [0, %post], [%stop, %dealt]
  %next_thread = add i64 %thread, 1
  %scaled = mul i64 %count, %next_thread
  %rounded = add i64 %scaled, $helpers
  %stop = udiv i64 %rounded, $threads
  %high = shl i64 %stop, 32
  %range = or i64 %high, %first
  %row = add i64 %thread, 2
  %place = call ptr @word(i64 %row, i64 0)
  store atomic i64 %range, ptr %place release, align 8
  %asleep = call ptr @word(i64 %row, i64 1)
  %flag = load atomic i64, ptr %asleep acquire, align 8
  %is_asleep = icmp ne i64 %flag, 0
  br i1 %is_asleep, label %wake, label %dealt
wake:
  store atomic i64 0, ptr %asleep seq_cst, align 8
  %lock_place = call ptr @word(i64 %row, i64 2)
  %lock = load ptr, ptr %lock_place
  %release = load ptr, ptr @release
  call void %release(ptr %lock)
  br label %dealt
dealt:
  %is_dealt = icmp eq i64 %next_thread, $threads
  br i1 %is_dealt, label %own_pieces, label %deal
own_pieces:
  call i1 @work(i64 0)
  %patience = load i64, ptr $rounds_waiting
  br label %wait
wait:
  %waited = phi i64 [0, %own_pieces], [%longer, %go_on], [%waited, %nap]
  %done = load atomic i64, ptr $done acquire, align 8
  %is_done = icmp eq i64 %done, %count
  br i1 %is_done, label %finish, label %go_on
go_on:
  $pause
  %longer = add i64 %waited, 1
  %is_late = icmp ugt i64 %longer, %patience
  br i1 %is_late, label %nap, label %wait
nap:
  %acquire = load ptr, ptr @acquire
  %held_lock = load ptr, ptr @held_lock
  call i32 %acquire(ptr %held_lock, i64 10, i32 0)
  br label %wait
finish:
  store atomic i64 0, ptr $is_on release, align 8
  br label %end
end:
  ret void
}
""")


def thread_count() -> int:
    """OMP_NUM_THREADS, or else the cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(int(asked) if asked.isdecimal() and int(asked) else _MOST_THREADS, cores, *cpu_quotas())


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """How many cores' worth of time Linux allows this process's control group (a container, say) and each above it."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 2 of control groups names no controllers here, and keeps both numbers in one file.
            mount, files = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
            for level in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # a container sees only some levels; "max" and -1 mean no quota
                    folder = root / "sys/fs/cgroup" / mount / level
                    quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                    if quota > 0:
                        yield math.ceil(quota / period)


def _word(row: int, column: int) -> str:
    return f"getelementptr (i64, ptr @table, i64 {row * _WORDS_IN_A_ROW + column})"


class Pool:
    """`parallel_for(task, arguments, count, wants_help)` calls `task(arguments, piece)` for each piece."""

    def __init__(self) -> None:
        self._threads, self._has_started = thread_count(), False
        rows = 2 + self._threads
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        text = _SOURCE.substitute(
            declarations="declare void @llvm.x86.sse2.pause()" * is_x86,
            pause="call void @llvm.x86.sse2.pause()" * is_x86,
            threads=self._threads, helpers=self._threads - 1, rows=rows, words=_WORDS_IN_A_ROW,
            task=_word(0, 0), arguments=_word(0, 1), done=_word(0, 2),
            is_on=_word(1, 0), rounds_awake=_word(1, 1), rounds_waiting=_word(1, 2),
        )  # fmt: skip
        addresses = {
            "acquire": [python_function("PyThread_acquire_lock_timed")],
            "release": [python_function("PyThread_release_lock")],
            "held_lock": [held_lock()],
        }
        self._code = MachineCode(host(), [Source(text, addresses)])
        self._table = self._code.words("table", rows * _WORDS_IN_A_ROW).reshape(rows, -1)
        self.parallel_for = self._code.address("parallel_for")
        never_free(self)  # the helpers outlive the interpreter
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_helpers)

    def _forget_helpers(self) -> None:
        self._table[:], self._has_started = 0, False

    def start(self) -> None:
        """Start the helpers, unless they are running."""
        if self._has_started:
            return
        self._has_started = True
        spin, rounds = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(self._code.address("spin")), 2000
        seconds_for_a_round = min(timeit.repeat(lambda: spin(0, rounds), number=1, repeat=3)) / rounds
        self._table[1, 1:3] = np.array([_SECONDS_AWAKE, _SECONDS_WAITING]) / seconds_for_a_round
        for number in range(1, self._threads):
            self._table[2 + number, 2] = held_lock()
            start_thread(self._code.address("serve"), number)


@cache
def pool() -> Pool:
    return Pool()
