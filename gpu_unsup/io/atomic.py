"""Write a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def _open_beside(path: Path, target: Path) -> IO[bytes]:
    """Create a file beside ``target``, where ``path`` leads, so that renaming it over that is atomic."""
    try:
        # Renaming would succeed over a device or a read-only file, and destroy it.
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "it is a folder or a device, not a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return open(target.with_name(f".{secrets.token_hex(8)}.partial"), "xb")
    except OSError as error:
        reason = error.strerror if target.parent.is_dir() else f"there is no folder {path.parent}"
        raise type(error)(f"Cannot write {path}: {reason}.") from error


def require_writable(path: Path) -> None:
    """Raise the error that writing ``path`` would, and leave nothing behind."""
    with _open_beside(path, path.resolve()) as probe:
        pass
    os.unlink(probe.name)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of ``path`` if the body succeeds, and vanishes otherwise."""
    target = path.resolve()
    file = _open_beside(path, target)
    try:
        with file:
            if target.exists():
                shutil.copymode(target, file.name)
            yield file
        os.replace(file.name, target)
    except BaseException:
        Path(file.name).unlink(missing_ok=True)
        raise
