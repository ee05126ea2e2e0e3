import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  Loads the second BLAS before any test reads the thread counts.
from threadpoolctl import threadpool_info, threadpool_limits

from lcnn import LCNNClassifier
from lcnn.engine import blas_threads
from lcnn.engine.blas_threads import acquire_blas_lock, get_blas_thread_count, limit_blas_threads


def get_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_limit_lasts_until_last_overlapping_holder_exits():
    initial_counts = get_thread_counts()
    has_entered, may_exit = threading.Event(), threading.Event()

    def hold_limit():
        with limit_blas_threads():
            has_entered.set()
            may_exit.wait()

    second_holder = threading.Thread(target=hold_limit)
    with limit_blas_threads():
        second_holder.start()
        has_entered.wait()
    limited_counts = get_thread_counts()
    may_exit.set()
    second_holder.join()
    assert set(limited_counts) == {1}
    assert get_thread_counts() == initial_counts


def test_lock_limits_threads_only_during_small_products():
    with threadpool_limits(2, user_api="blas"):
        initial_counts = get_thread_counts()
        with acquire_blas_lock(n_multiplications=10**6):
            assert min(get_thread_counts()) == 1
        assert get_thread_counts() == initial_counts
        with acquire_blas_lock(n_multiplications=10**9):
            assert get_thread_counts() == initial_counts


def test_prediction_is_identical_while_another_thread_holds_limit():
    X = np.random.default_rng(0).normal(size=(150, 4))
    model = LCNNClassifier((128, 128), max_iter=2, random_state=0).fit(X, X[:, 0] > 0)
    with threadpool_limits(2, user_api="blas"):
        expected = model.predict_proba(X)
        with limit_blas_threads(), ThreadPoolExecutor(1) as pool:
            np.testing.assert_array_equal(pool.submit(model.predict_proba, X).result(), expected)


class ThreadLocalLibrary(threading.local):
    """Mimics threadpoolctl's controller of MKL, whose limit applies to the calling thread."""

    internal_api = "mkl"
    num_threads = 4

    def set_num_threads(self, num_threads):
        self.num_threads = num_threads


@pytest.mark.parametrize("guard", [limit_blas_threads, acquire_blas_lock])
def test_thread_local_limit_is_set_and_restored_in_each_thread(guard, monkeypatch):
    library = ThreadLocalLibrary()
    monkeypatch.setattr(blas_threads, "_find_blas_libraries", lambda load_scipy: [library])

    def read_thread_counts():
        with guard():
            limited_count = library.num_threads
        return limited_count, library.num_threads

    with limit_blas_threads(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(read_thread_counts).result() == (1, 4)
        assert library.num_threads == 1
    assert library.num_threads == 4


def test_thread_count_is_cpu_count_without_controllable_blas(monkeypatch):
    monkeypatch.setattr(blas_threads, "_find_blas_libraries", lambda load_scipy: [])
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 8)
    assert get_blas_thread_count() == 8
    with limit_blas_threads():
        assert get_blas_thread_count() == 1
