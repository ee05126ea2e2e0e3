"""Mutation fuzzing of lcnn's parsers. Only a DataError may escape from them.

    python tests/fuzz/fuzz.py TARGET [--seconds 600] [--seed 0] [--output-directory .]

A module `*_targets.py` in this directory defines `TARGETS`, which maps a name to its seed inputs
and to a function of the mutated bytes. Each distinct failure is printed and its input is saved.
"""

import argparse
import itertools
import random
import re
import runpy
import sys
import time
import traceback
import warnings
from pathlib import Path

from lcnn.common.exceptions import DataError

BOUNDARY_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%'(),-./:;<>?\\{|}\x80\xff"),
    *(b"", b"0", b"-1", b"1e999", b"nan", b"inf", b"9" * 25, b"9" * 5000, b"1,234", b"1.234"),
    *(b"0000", b"9999-12-31", b"Total", *(text.encode() for text in "\ufeff\u2028\xa0é²٣İ")),
]
TOKEN_PATTERN = re.compile(rb"\w+|.", re.DOTALL)


def load_targets():
    paths = sorted(Path(__file__).parent.glob("*_targets.py"))
    modules = (runpy.run_path(str(path)) for path in paths)
    return {name: target for module in modules for name, target in module["TARGETS"].items()}


def mutate_input(content, donor, rng):
    """Replace, delete or repeat a few tokens or lines, or splice in those of `donor`."""
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        split = TOKEN_PATTERN.findall if rng.random() < 0.75 else lambda text: text.splitlines(True)
        parts, donor_parts = split(content), split(donor) or [b""]
        start = rng.randrange(len(parts) + 1)
        span = slice(start, start + rng.choice([0, 1, 1, 1, 2, 10]))
        parts[span] = rng.choice(
            [
                [],
                parts[span] * 2,
                [rng.choice(BOUNDARY_TOKENS)],
                [rng.choice(BOUNDARY_TOKENS)],
                [rng.choice(donor_parts)],
                [rng.choice(donor_parts)],
                [rng.randbytes(min(8, sum(map(len, parts[span]))))],
            ]
        )
        content = b"".join(parts)
    return content


def run_executions(target, seed):
    """Yield each mutated input with its unexpected exception, or with None."""
    seed_inputs, parse_input = target
    rng, corpus = random.Random(seed), list(seed_inputs)
    while True:
        content = mutate_input(rng.choice(corpus), rng.choice(seed_inputs), rng)
        failure = None
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                parse_input(content)
            if len(corpus) < 5 * len(seed_inputs):  # Accepted inputs lead to deeper mutations.
                corpus.append(content)
            else:
                corpus[rng.randrange(len(seed_inputs), len(corpus))] = content
        except DataError:
            pass
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in a Rust extension is no Exception.
            failure = error
        yield content, failure


def main():
    targets = load_targets()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=targets)
    parser.add_argument("--seconds", type=float, default=600, help="CPU seconds to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output-directory", type=Path, default=Path())
    arguments = parser.parse_args()
    deadline, execution_count, locations = time.process_time() + arguments.seconds, 0, set()
    executions = run_executions(targets[arguments.target], arguments.seed)
    for content, failure in itertools.takewhile(
        lambda _: time.process_time() < deadline, executions
    ):
        execution_count += 1
        if (
            failure
            and (location := traceback.format_tb(failure.__traceback__)[-1]) not in locations
        ):
            locations.add(location)
            path = arguments.output_directory / f"{arguments.target}-{len(locations)}.crash"
            path.write_bytes(content)
            print(path, *traceback.format_exception(failure), sep="\n", flush=True)
    print(
        f"{arguments.target}: {execution_count:,} executions in {time.process_time():.0f} CPU "
        f"seconds, {len(locations)} distinct failures"
    )
    return bool(locations)


if __name__ == "__main__":
    sys.exit(main())
