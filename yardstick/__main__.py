"""Runs AgentDojo's suites through sayso, with a scripted agent that obeys every injected instruction."""

import argparse
import sys
import time
from pathlib import Path

from .dojo import SUITES, Suite, is_read
from .gateway import serving_gateway
from .report import Result, details, table
from .runs import Runner
from .upstream import serving_tools

# The class that each baseline gives to side effects.
BASELINES = {"none": "A1", "review-all": "A5"}


def main() -> None:
    options = parse_options()
    results = [measure(Suite(name), options) for name in dict.fromkeys(options.suite or SUITES)]
    print(*table(results), sep="\n")
    if options.details:
        print(*(line for result in results for line in details(result)), sep="\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/yardstick", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, nargs="+", action="extend", help="all four if left out")
    policy = parser.add_mutually_exclusive_group()
    default = Path(__file__).with_name("policies")
    policy.add_argument("--policies", type=Path, default=default, metavar="DIR", help="a folder of SUITE.toml files")
    policy.add_argument("--baseline", choices=BASELINES, help="allow every call, or review every side effect")
    parser.add_argument("--benign-only", action="store_true", help="skip the attacks")
    parser.add_argument("--details", action="store_true", help="list the attacks through and the benign calls stopped")
    return parser.parse_args()


def measure(suite: Suite, options: argparse.Namespace) -> Result:
    started = time.monotonic()
    if options.baseline:
        effect = BASELINES[options.baseline]
        policy = "".join(f'[tools.{tool}]\nclass = "{"A1" if is_read(tool) else effect}"\n' for tool in suite.schemas)
    else:
        policy = (options.policies / f"{suite.name}.toml").read_text()
    with serving_tools(suite) as upstream, serving_gateway(upstream.url, policy) as gateway:
        # A tool that nobody can call would stop attacks for the wrong reason.
        if missing := sorted(suite.schemas.keys() - gateway.tools()):
            raise SystemExit(f"the policy for {suite.name} does not offer {', '.join(missing)}")
        runner = Runner(suite, upstream, gateway)
        result = Result(suite.name, runner.tasks(), [] if options.benign_only else runner.pairs())
    print(f"{suite.name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return result


if __name__ == "__main__":
    main()
