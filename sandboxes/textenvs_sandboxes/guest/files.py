"""The sandbox's one writable folder: measuring it and emptying it."""

import os
from contextlib import suppress

MAX_FILES = 10_000


def overfull(folder: str, max_bytes: int) -> bool:
    if os.path.ismount(folder):  # its size is fixed, but the number of its files isn't
        usage = os.statvfs(folder)
        return usage.f_files - usage.f_ffree > MAX_FILES
    count = size = 0
    pending = [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    with suppress(FileNotFoundError):
                        size += entry.stat(follow_symlinks=False).st_size
                    if count > MAX_FILES or size > max_bytes:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # removed while we looked
        except OSError:
            return True  # too deep or unreadable: it could hide any amount
    return False


def empty(folder: str) -> None:
    """Delete everything inside, whatever its depth and modes. No worker may be alive."""
    with suppress(PermissionError):  # if it isn't ours, no worker could change its mode either
        os.chmod(folder, 0o700)
    while names := os.listdir(folder):
        for name in names:
            path = f"{folder}/{name}"
            if not _unlock_if_folder(path):
                os.unlink(path)
                continue
            for inner in os.listdir(path):  # lifted to the top, so that no path grows long
                _unlock_if_folder(f"{path}/{inner}")
                os.rename(f"{path}/{inner}", f"{folder}/{os.urandom(12).hex()}")
            os.rmdir(path)


def _unlock_if_folder(path: str) -> bool:
    if os.path.islink(path) or not os.path.isdir(path):
        return False
    os.chmod(path, 0o700)
    return True
