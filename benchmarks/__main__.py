"""python -m benchmarks [NAME ...] [--tiny] [--data DIR] [--repeats N]"""

import argparse
import compileall
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import BENCHMARKS
from benchmarks.harness import ROOT, Bench


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--tiny", action="store_true", help="only show that they work")
    parser.add_argument("--data", type=Path, help="keep the tables here, for the next run")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    # An installed package has its bytecode.
    for source in ("pr_metrics", "flows", "schemas"):
        compileall.compile_dir(ROOT / source, quiet=1)
    with tempfile.TemporaryDirectory(prefix="pr-metrics-bench-") as folder:
        data = (options.data or Path(folder)).resolve()
        bench = Bench(data, options.tiny, 1 if options.tiny else options.repeats)
        for name in options.names or BENCHMARKS:
            print(f"\n{name}", flush=True)
            module, function = BENCHMARKS[name].split(":")
            getattr(import_module(f"benchmarks.{module}"), function)(bench)


main()
