"""python -m benchmarks [SUITE ...] [--only TEXT] [--rounds N]: prints a Markdown table for each suite."""

import argparse
import compileall
import os
import pkgutil
from importlib import import_module

import checkpoint_hub
from benchmarks import harness, suites

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "AWS_EC2_METADATA_DISABLED": "true"}
available = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(available)}; all by default")
parser.add_argument("--only", default="", help="only the cases whose title has this text")
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()

# As an installed package would be.
compileall.compile_dir(checkpoint_hub.__path__[0], quiet=1)
for name in arguments.suites or available:
    suite = import_module(f"benchmarks.suites.{name}")
    print(f"\n## {name}\n\n{harness.HEADER}", flush=True)
    for case in suite.cases():
        if arguments.only in case.title:
            print(*harness.rows(case, harness.measure(case, arguments.rounds)), sep="\n", flush=True)
