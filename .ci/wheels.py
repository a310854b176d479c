"""Check that all that the markers ask for has a wheel: python .ci/wheels.py [PLATFORM ...]

pip evaluates markers for the machine that it runs on, so they are evaluated here. This downloads
a few gigabytes, and is run by hand when the dependencies change.
`--install FOLDER PLATFORM PYTHON` puts one platform's wheels in a folder, for .ci/platforms.
"""

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
dependencies = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))["dependencies"]


def glibc(machine):
    return "linux", machine, [f"manylinux_2_{n}_{machine}" for n in (28, 27, 17)]


# sys_platform, platform_machine and the wheels' tags
PLATFORMS = {
    "linux-x86": glibc("x86_64"),
    "linux-arm": glibc("aarch64"),
    "alpine-x86": ("linux", "x86_64", ["musllinux_1_2_x86_64"]),
    "alpine-arm": ("linux", "aarch64", ["musllinux_1_2_aarch64"]),
    "macos-arm": ("darwin", "arm64", ["macosx_14_0_arm64"]),
    "macos-x86": ("darwin", "x86_64", ["macosx_14_0_x86_64"]),
    "windows-x86": ("win32", "AMD64", ["win_amd64"]),
    "windows-arm": ("win32", "ARM64", ["win_arm64"]),
    "pyodide": ("emscripten", "wasm32", ["pyodide_2025_0_wasm32"]),
}


def pip(name, python, *action):
    """Run pip on the dependencies for that platform and Python. Returns its exit status."""
    system, machine, tags = PLATFORMS[name]
    environment = {
        "sys_platform": system,
        "platform_machine": machine,
        "platform_version": "#1-Alpine SMP" if name.startswith("alpine") else "",
        "python_version": python,
    }
    requirements = map(Requirement, dependencies(free_threaded=False))
    wanted = [r for r in requirements if not r.marker or r.marker.evaluate(environment)]
    if name == "pyodide":  # which brings its own
        wanted = [r for r in wanted if r.name not in ("numpy", "safetensors")]
    command = [sys.executable, "-m", "pip", *action, "-qq", "--only-binary=:all:"]
    command += ["--python-version", python, *(f"--platform={t}" for t in tags)]
    return subprocess.run([*command, *(f"{r.name}{r.specifier}" for r in wanted)]).returncode


def resolves(name, python):
    with tempfile.TemporaryDirectory() as folder:
        failed = pip(name, python, "download", "-d", folder)
        wheels = sorted("-".join(file.name.split("-")[:2]) for file in Path(folder).iterdir())
    print(name, python, "FAILED" if failed else " ".join(wheels), flush=True)
    return not failed


if __name__ == "__main__":
    if sys.argv[1:2] == ["--install"]:
        folder, name, python = sys.argv[2:]
        sys.exit(pip(name, python, "install", "--target", folder))
    cases = [(name, python) for name in sys.argv[1:] or PLATFORMS for python in PYTHONS]
    cases = [case for case in cases if case != ("windows-arm", "3.10")]  # NumPy has no wheel
    sys.exit(sum(not resolves(*case) for case in cases))
