"""Changes the current folder at random, and prints what it sees after each change."""

import contextlib
import errno
import json
import mmap
import os
import random
import shutil
import stat
import sys
import zlib

TOP = os.getcwd()
FOLDERS = [".", "a", "b", "a/c", "b/c", "way"]
draw = random.Random(int(sys.argv[1]))


def folder():
    return draw.choice(FOLDERS[1:])


def path():
    start = draw.choice(["", "", f"{TOP}/", "a/../"])
    return f"{start}{draw.choice(FOLDERS)}/{draw.choice('xyz')}"


def write(mode):
    with open(path(), mode) as file:
        file.write(str(draw.random()))


def write_through_mapping():
    with open(path(), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = draw.randrange(256)


def within_folder():
    os.chdir(folder())
    try:
        with open(draw.choice(["x", "../y"]), "a") as file:
            file.write(os.path.relpath(os.getcwd(), TOP))
    finally:
        os.chdir(TOP)


def through_descriptor():
    descriptor = os.open(folder(), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.rename("x", "z", src_dir_fd=descriptor, dst_dir_fd=descriptor)
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def new_name_for_new_file():
    first, second = path(), path()
    with open(first, "x") as file:
        os.link(first, second)
        file.write("shared")


def seen(name):
    try:
        status = os.stat(name)
        if stat.S_ISDIR(status.st_mode):
            return sorted(os.listdir(name)), os.path.relpath(os.path.realpath(name), TOP)
        with open(name, "rb") as file:
            return zlib.crc32(file.read()), status.st_size, os.path.islink(name)
    except OSError as error:
        return errno.errorcode[error.errno], os.path.lexists(name), os.access(name, os.F_OK)


ACTIONS = [
    *(lambda mode=mode: write(mode) for mode in ("w", "a", "x", "r+")),
    write_through_mapping,
    within_folder,
    through_descriptor,
    new_name_for_new_file,
    lambda: os.truncate(path(), draw.randrange(1, 9)),
    lambda: os.remove(draw.choice([path(), path(), "way"])),
    lambda: os.replace(path(), path()),
    lambda: shutil.copy2(path(), path()) and None,
    lambda: os.symlink(draw.choice(["x", "../y", "c/z", f"{TOP}/a/y"]), path()),
    lambda: os.symlink(draw.choice(["a", "b", "a/c"]), "way"),
    lambda: os.mkdir(folder()),
    lambda: os.makedirs(folder(), exist_ok=True),
    lambda: os.rmdir(folder()),
    lambda: shutil.rmtree(folder()) if draw.random() < 0.3 else None,
    lambda: os.rename(folder(), folder()),
]

log = []
for _ in range(150):
    number = draw.randrange(len(ACTIONS))
    result = "failed"
    with contextlib.suppress(OSError, ValueError):
        result = ACTIONS[number]()
    names = [f"{one}/{name}" for one in FOLDERS for name in ("", "x", "y", "z")]
    log.append([number, result, {name: seen(name) for name in names}])
print(json.dumps(log))
