"""Sets up .venv with the pinned versions, then runs something in it. Needs only Python 3.11+.

python dev.py example        the Prefect flow on configs/example.yaml
python dev.py test [ARGS]    the tests, on every core; ARGS go to pytest. --all adds the slow ones
python dev.py lowest [ARGS]  the same tests, with each dependency at its lowest declared version
python dev.py bench [ARGS]   the benchmarks
python dev.py lint           style, types and the direction of imports
python dev.py setup          only installs what test and lint need
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str, cwd: Path = ROOT, programs: Path | None = None) -> int:
    programs = programs or BIN
    settings = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"}
    return subprocess.call([programs / program, *arguments], cwd=cwd, env=settings)


def install(extra: str | None = None) -> None:
    """Does nothing where this was installed from the same pins before."""
    pins = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(pins + bytes(ROOT)).hexdigest()
    stamp = VENV / f"installed-{extra or 'base'}"
    needed = set((extra or "base").split(","))
    for done in VENV.glob("installed-*"):
        has = {"base", *done.name.removeprefix("installed-").split(",")}
        if needed <= has and done.read_text() == digest:
            return
    print("Installing into .venv. The first time, that takes a few minutes.", file=sys.stderr)
    if not shutil.which("pip", path=BIN):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    target = f".[{extra}]" if extra else "."
    options = ["--quiet", "--no-compile", "--constraint", "constraints.txt"]
    if status := run("python", "-m", "pip", "install", *options, "--editable", target):
        sys.exit(status)
    # Without bytecode, Prefect's server takes several times as long to start. pip uses one core.
    run("python", "-m", "compileall", "-qq", "-j", "0", "-x", r"[/\\]tests[/\\]", str(VENV))
    stamp.write_text(digest)


def lint() -> int:
    statuses = [run("ruff", "check", "."), run("ruff", "format", "--check", ".")]
    with tempfile.TemporaryDirectory() as folder:
        # mypy and import-linter see flows/ and schemas/ only where they are once installed.
        copy = Path(folder)
        shutil.copy(ROOT / "pyproject.toml", copy)
        shutil.copytree(ROOT / "pr_metrics", copy / "pr_metrics")
        for name in ("flows", "schemas"):
            shutil.copytree(ROOT / name, copy / "pr_metrics" / name)
        statuses.append(run("mypy", "--cache-dir", str(ROOT / ".mypy_cache"), cwd=copy))
        statuses.append(run("lint-imports", "--no-cache", cwd=copy))
    return int(any(statuses))


def lowest_pins() -> list[str]:
    import tomllib  # An older Python lacks it, and must get as far as the message in `main`.

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    ours = [needs for name, needs in extras.items() if name not in ("bench", "lint", "test")]
    ranges = "\n".join(line for needs in (project["dependencies"], *ours) for line in needs)
    return [f"{name}=={low}" for name, low in re.findall(r"([\w-]+)(?:\[.*])?>=([\d.]+)", ranges)]


def test_lowest(*arguments: str) -> int:
    """Uses an environment of its own, which is removed afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        programs, pins = Path(folder, BIN.name), Path(folder, "lowest.txt")
        pins.write_text("\n".join(lowest_pins()))
        setup = ["pip", "install", "--quiet", "--constraint", str(pins), "--editable", ".[test]"]
        tests = ["pytest", "--numprocesses", "logical", *arguments]
        return run("python", "-m", *setup, programs=programs) or run(
            "python", "-m", *tests, programs=programs
        )


def main(command: str = "", *arguments: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("pr-metrics needs Python 3.11 or later.")
    if command == "example":
        install()
        return run("pr-metrics", "run", "configs/example.yaml", *arguments)
    if command == "test":
        install("test")
        return run("python", "-m", "pytest", "--numprocesses", "logical", *arguments)
    if command == "lowest":
        return test_lowest(*arguments)
    if command == "bench":
        install("bench")
        return run("python", "-m", "benchmarks", *arguments)
    if command in ("lint", "setup"):
        install("lint,test")
        return lint() if command == "lint" else 0
    print(__doc__, file=sys.stderr)
    return 0 if command in ("-h", "--help") else 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
