"""The dependencies, which are here since no marker tells whether Python has a GIL."""

import sysconfig

LINUX = (
    "sys_platform == 'linux' and (platform_machine == 'x86_64' or platform_machine == 'aarch64') "
    "and 'Alpine' not in platform_version"  # no marker names the C library either
)
MACOS, WINDOWS = "sys_platform == 'darwin'", "sys_platform == 'win32'"

EVERYWHERE = ["numpy>=2.0", "graphviz>=0.21", "platformdirs>=4.0", "tqdm>=4.66"]
# The rest only where they have wheels, which .ci/wheels.py checks.
LLVMLITE = [
    f"llvmlite>=0.44; {LINUX}",
    f"llvmlite>=0.44; {MACOS} and platform_machine == 'arm64'",
    f"llvmlite>=0.44,<0.46; {MACOS} and platform_machine == 'x86_64' and python_version < '3.14'",
    f"llvmlite>=0.44; {WINDOWS} and platform_machine == 'AMD64'",
    f"llvmlite>=0.44; {WINDOWS} and platform_machine == 'ARM64' "
    "and python_version >= '3.12' and python_version < '3.15'",
]
WITH_GIL = [
    "safetensors>=0.6.2",
    f"pygraphviz>=2.0.4; {LINUX}",
    f"pygraphviz>=2.0.4; {MACOS} or ({WINDOWS} and platform_machine == 'AMD64')",
]
WITHOUT_GIL = ["safetensors>=0.9.0rc1"]


def dependencies(free_threaded):
    return [*EVERYWHERE, *LLVMLITE, *(WITHOUT_GIL if free_threaded else WITH_GIL)]


if __name__ == "__main__":
    from setuptools import setup

    setup(install_requires=dependencies(sysconfig.get_config_var("Py_GIL_DISABLED")))
