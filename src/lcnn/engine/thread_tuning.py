"""Choosing between one thread and several for a network, by timing both.

Threads exchange weights and δs in every step. Whether that pays depends on the network, on whether
the cores share a cache, and on the machine's load. The choice never changes the weights.
"""

import math
from collections import deque

# A thread needs at least this much work in each step to make up for two synchronizations.
MIN_SECONDS_PER_THREAD = 40e-6
# A trial of the thread count that is not in use is two runs, because the first moves the data
# between caches. Each lasts about this long, and at least two steps.
TRIAL_SECONDS = 0.006
# The number of runs from one trial to the next.
TRIAL_INTERVAL = 20


class ThreadTuner:
    """Plans each run of steps, given the estimated `seconds_per_step` on one thread."""

    def __init__(self, seconds_per_step: float) -> None:
        self._max_threads = max(1, int(seconds_per_step / MIN_SECONDS_PER_THREAD))
        self._n_trial_steps = max(2, int(TRIAL_SECONDS / seconds_per_step))
        # The seconds per step of the last two runs, by whether several threads ran.
        self._timings = {is_parallel: deque([math.inf], maxlen=2) for is_parallel in (False, True)}
        self._run_count, self._is_parallel = 0, False

    def plan_run(self, max_steps: int, available_threads: int) -> tuple[int, int]:
        """Return the number of steps and the number of threads of the next run."""
        thread_count = min(available_threads, self._max_threads)
        if thread_count == 1:
            return max_steps, 1
        # Each interval starts with a trial, and the first one also times a single thread briefly.
        index, self._run_count = self._run_count % TRIAL_INTERVAL, self._run_count + 1
        if index == 0:
            self._is_parallel = not self._is_parallel
        elif self._run_count in (3, 4):
            self._is_parallel = False
        elif index > 1:
            self._is_parallel = min(self._timings[True]) < min(self._timings[False])
        if index < 2 or self._run_count <= 4:
            max_steps = min(max_steps, self._n_trial_steps)
        return max_steps, thread_count if self._is_parallel else 1

    def record_run(self, n_steps: int, thread_count: int, seconds: float) -> None:
        """Store the duration of a run."""
        self._timings[thread_count > 1].append(seconds / n_steps)
