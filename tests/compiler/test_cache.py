"""Whatever happens to the kernel cache costs a recompilation and nothing else."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import micrograd_bp as bp
from micrograd_bp.compiler.native import cache
from micrograd_bp.compiler.native.loader import load


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROGRAD_BP_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def compiles(factor=2):
    """Whether a small function had to be compiled. It must be right either way."""
    written = []

    def write(x):
        written.append(x)
        return x * factor

    assert load(f"times {factor}", write, "i", cached=True)(21) == 21 * factor
    return bool(written)


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: b"",
        lambda old: old[: len(old) // 2],
        lambda old: old[:100] + bytes(200) + old[300:],
        lambda old: old + b"more",
    ],
    ids=["empty", "truncated", "partly zeroed", "extended"],
)
def test_a_damaged_file_is_compiled_again_and_mended(folder, damage):
    assert [compiles(), compiles()] == [True, False]
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_another_kernels_file_is_not_taken_for_this_one(folder):
    assert [compiles(2), compiles(3)] == [True, True]
    first, second = folder.iterdir()
    shutil.copy(first, second)
    assert sorted([compiles(2), compiles(3)]) == [False, True]


def test_a_folder_that_cannot_be_made(folder):
    folder.touch()  # root ignores permissions, so a file stands in the way
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def test_a_disk_that_takes_no_more_still_serves_what_it_has(folder, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    assert compiles(2)
    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda file, data: refuse(write(file, data[:99])))
    monkeypatch.setattr(os, "utime", refuse)
    assert [compiles(2), compiles(3), compiles(3)] == [False, True, True]


def test_the_least_recently_used_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 350_000)
    for key in "abc":
        cache.write(key, bytes(100_000))
    (folder / "notes.txt").write_bytes(bytes(400_000))
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    assert cache.read("a") and cache.read("c")
    cache.write("d", bytes(100_000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]
    assert (folder / "notes.txt").exists()


@pytest.mark.slow
def test_two_processes_at_once_then_a_new_op_then_an_edited_table(tmp_path, folder):
    package = tmp_path / "micrograd_bp"
    shutil.copytree(Path(bp.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))

    def slopes(*ops):
        program = "import micrograd_bp as bp; print(bp.grad(bp.jit(bp.Value.{}))(0.0))"
        options = {"cwd": tmp_path, "stdout": subprocess.PIPE}
        runs = [subprocess.Popen([sys.executable, "-c", program.format(x)], **options) for x in ops]
        return [float(run.communicate(timeout=120)[0]) for run in runs]

    assert slopes("sin", "sin") == [1, 1]
    before = set(folder.iterdir())
    assert slopes("tan") == [1]
    assert len(set(folder.iterdir()) - before) == 2  # its forward and its backward kernel
    table = package / "ops.py"
    table.write_bytes(table.read_bytes().replace(b"(cos(x),)", b"(2 * cos(x),)"))
    assert slopes("sin") == [2]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no XDG_CACHE_HOME")
def test_the_default_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("MICROGRAD_BP_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [compiles(), compiles()] == [True, False]
    assert len(list((tmp_path / "micrograd_bp").iterdir())) == 1
