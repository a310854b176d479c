"""Builds the playground as a folder that any file server can host. It needs pip and npm."""

import argparse
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MODULES = HERE / "node_modules"


def pip(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *words], check=True)


def npm(*words: str) -> None:
    subprocess.run([shutil.which("npm") or "npm", *words], cwd=HERE, check=True)


def add_wheels(folder: Path) -> list[str]:
    """Ours, and its dependencies for this Pyodide. Returns their names."""
    info = json.loads((MODULES / "pyodide/pyodide-lock.json").read_bytes())["info"]
    platform = f"--platform=pyemscripten_{info['abi_version']}_wasm32"
    with tempfile.TemporaryDirectory() as scratch:
        # From a copy, since setuptools would also pack what an earlier build has left in build/.
        source, wheels = Path(scratch, "source"), Path(scratch, "wheels")
        shutil.copytree(ROOT / "micrograd_bp", source / "micrograd_bp")
        for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        pip("wheel", "--no-deps", "--wheel-dir", wheels, source)
        wanted = runpy.run_path(str(ROOT / "setup.py"))["EVERYWHERE"]
        options = platform, f"--python-version={info['python']}", "--only-binary=:all:"
        pip("download", "--no-deps", "--dest", wheels, *options, *wanted)
        shutil.copytree(wheels, folder, dirs_exist_ok=True)
        return sorted(wheel.name for wheel in wheels.iterdir())


def licences() -> str:
    """Of the npm packages. A wheel holds its own."""
    texts = []
    for path, facts in json.loads((HERE / "package-lock.json").read_bytes())["packages"].items():
        if path and (HERE / path).is_dir():
            name = path.rpartition("node_modules/")[2]
            texts.append(f"{name} {facts['version']} ({facts.get('license', 'see below')})")
            texts += [file.read_text("utf-8") for file in (HERE / path).glob("LICEN[CS]E*")]
    return "\n\n".join(texts)


def build(folder: Path) -> None:
    npm("ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")
    (folder / "python").mkdir(parents=True, exist_ok=True)
    (folder / "python/wheels.json").write_text(json.dumps(add_wheels(folder / "python")))
    for name in ("pyodide.asm.wasm", "python_stdlib.zip"):
        shutil.copy(MODULES / "pyodide" / name, folder / "python")
    shutil.make_archive(str(folder / "python/bridge"), "zip", HERE, "bridge")
    npm("run", "--silent", "bundle", "--", f"--outdir={folder}")
    shutil.copy(HERE / "index.html", folder)
    (folder / "licences.txt").write_text(licences(), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=HERE / "dist")
    folder = parser.parse_args().folder.resolve()
    if not shutil.which("npm"):
        sys.exit("The build needs npm, which comes with Node.js: https://nodejs.org/")
    build(folder)
    print(f"Built {folder}. To try it, run serve.py, which is beside this script.")
