"""Atomic replacement of output files."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block raises no exception."""
    target_path = Path(path)
    if target_path.exists() and not target_path.is_file() and not target_path.is_dir():
        yield target_path  # A pipe or a device such as /dev/stdout cannot be replaced.
        return
    target_path = target_path.resolve()
    temporary_path = target_path.with_name(f".lcnn-{secrets.token_hex(8)}.tmp")
    try:
        temporary_path.touch(exist_ok=False)
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        # Report the caller's path: the temporary name means nothing to the user.
        if error.filename == str(temporary_path) or error.errno in (errno.ENOSPC, errno.EFBIG):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
