"""Runs each phase in a process of its own, in under 200 seconds for all.

python -u -m benchmarks.gpu [PHASE ...] [--device cpu] [--no-models]

A phase that fails or stalls shows its stacks, and the next one runs all the same.
"""

import argparse
import faulthandler
import subprocess
import sys
import time

# The most seconds that each may take. Those that matter most come first.
LIMITS = {"data": 35, "click_model": 40, "resnet": 50, "threads": 50, "copies": 20}


def run_here(phase, device, has_models):
    faulthandler.enable()
    faulthandler.dump_traceback_later(LIMITS[phase], exit=True)
    from benchmarks.gpu import phases

    phases.run(phase, device, has_models)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("phases", nargs="*", metavar="PHASE", help=", ".join(LIMITS))
    parser.add_argument("--device", default="cuda", help="cpu tries the benchmark itself")
    parser.add_argument("--no-models", action="store_true", help="for a runtime without kernels")
    parser.add_argument("--here", action="store_true", help="run one phase in this process")
    arguments = parser.parse_args()
    if unknown := set(arguments.phases) - set(LIMITS):
        parser.error(f"there is no phase {unknown.pop()}")
    if arguments.here:
        return run_here(*arguments.phases, arguments.device, not arguments.no_models)
    failed = []
    for phase in arguments.phases or LIMITS:
        print(f"\n## {phase}\n", flush=True)
        began = time.perf_counter()
        command = [sys.executable, "-u", "-m", __package__, phase, "--here"]
        command += ["--device", arguments.device, *["--no-models"] * arguments.no_models]
        if subprocess.run(command).returncode:
            failed.append(phase)
        print(f"\n({time.perf_counter() - began:.0f} s)", flush=True)
    return f"Failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
