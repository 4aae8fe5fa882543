"""The command line. `make fidelity` runs it, with tests and tests/standin on the path."""

from __future__ import annotations

import argparse
import resource
import sys
import time
from pathlib import Path

import fidelity
from fidelity.campaign import Campaign, coverage, tally
from fidelity.features import FEATURES
from fidelity.generate import generate
from fidelity.trial import DEADLINE, Bench


def _features(text: str) -> set[str]:
    if unknown := set(text.split(",")) - set(FEATURES):
        raise argparse.ArgumentTypeError(f"no such feature: {', '.join(sorted(unknown))}")
    return set(text.split(","))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "fidelity", description=fidelity.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    option = parser.add_argument
    option("--suites", type=int, default=1000)
    option("--seed", type=int, default=0, help="the first suite's; the others follow")
    option("--jobs", type=int, default=2, help="suites at a time")
    option("--programs", type=Path, default=Path(sys.executable).parent, help="pytest's folder")
    option("--out", type=Path, default=Path("target/fidelity"), help="for suites that differ")
    option("--start", choices=["fork", "spawn"], help="for --accel-start")
    option("--hosts", action="store_true", help="give every suite a troubled host")
    option("--default-devices", choices=["all", "1"], help="draw only these; `all` has no flag")
    option("--deadline", type=float, default=DEADLINE, help="seconds that one run may take")
    option("--resume", action="store_true", help="leave out the seeds that have agreed")
    option("--shrink", type=int, default=10, help="the most trials to shrink one suite")
    option("--without", type=_features, default=set(), metavar="A,B", help="features not to draw")
    option("--only", type=_features, metavar="A,B", help="run only the suites with one of these")
    options = parser.parse_args()
    if not (options.programs / "pytest").exists():
        parser.error(f"there is no pytest in {options.programs}")
    return options


def main() -> int:
    options = _options()
    # Suites abort on purpose.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.programs.absolute(), out / "bytecode", options.start, options.deadline)
    campaign = Campaign(bench, out, options.shrink)
    if not options.resume:
        campaign.forget()
    seeds = range(options.seed, options.seed + options.suites)
    suites = {
        seed: generate(seed, options.without, options.hosts or None, options.default_devices)
        for seed in seeds
    }
    if options.only:
        suites = {
            seed: suite
            for seed, suite in suites.items()
            if any(piece.feature in options.only for piece in suite.pieces)
        }
    began = time.monotonic()
    results = campaign.run(suites, options.jobs)
    differing = sum(bool(result.differences) for result in results.values())
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(coverage(suites.values()))
    print(tally(suites, results))
    print(
        f"{differing} of {len(suites)} suites differ; {time.monotonic() - began:.0f} s, "
        f"and {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    )
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
