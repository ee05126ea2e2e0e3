import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from lcnn.torch.device import create_device_context
from tests.torch import distributed_job

ROOT = Path(__file__).parents[2]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def rank_results(tmp_path_factory):
    """Each rank's results from a job that is killed once and then restarted."""
    output_directory = tmp_path_factory.mktemp("distributed")
    for should_succeed in (False, True):
        command = [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"),
            *("--master-addr", "127.0.0.1", "--master-port", str(find_free_port())),
            *("--module", distributed_job.__name__, output_directory),
        ]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
        assert (result.returncode == 0) == should_succeed, result.stderr
    return [torch.load(output_directory / f"rank{rank}.pt") for rank in range(2)]


def test_two_ranks_match_single_process_gradients_and_weights(rank_results):
    device_context = create_device_context("cpu", "float32")
    expected_gradients = distributed_job.compute_penalized_gradients(device_context)
    expected_training = distributed_job.train_network(device_context)
    for results in rank_results:
        assert_close(results["gradients"], expected_gradients)
        assert_close(results["trained"], expected_training, atol=1e-5, rtol=1e-5)


def test_trainers_on_two_ranks_match_single_process_step(rank_results, tmp_path):
    expected = distributed_job.run_trainer_steps(create_device_context("cpu"), tmp_path)
    for results in rank_results:
        assert_close(results["trainers"], expected)


def test_killed_job_resumes_bit_for_bit(rank_results):
    for results in rank_results:
        assert results["step_numbers"] == [6, 7, 8, 9]
        assert_close(results["resumed"], rank_results[0]["uninterrupted"], atol=0, rtol=0)
