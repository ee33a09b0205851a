#!/usr/bin/env python3
"""Times the gradient through an ODE in Spool and in Stan Math at equal accuracy, and prints a Markdown table.

Each method goes down a ladder of tolerances. The error of a run is the worst relative error among the elements of its
gradient. For each accuracy the table has each side's fastest run that reaches it, in microseconds.
"""

import argparse
import math
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Stan's solvers for each problem, of which the first gives the reference. Those left out run out of steps, or are at
# least ten times slower than the best.
EVERY_SOLVER = ["ckrk", "rk45", "adams", "bdf", "adjoint_adams", "adjoint_bdf"]
PROBLEMS = {
    "lotka_volterra": EVERY_SOLVER,
    "robertson": ["bdf", "adjoint_bdf"],
    "van_der_pol": EVERY_SOLVER,
    "hires": ["bdf", "adams", "adjoint_bdf", "adjoint_adams"],
}
ACCURACIES = [1e-4, 1e-6, 1e-8]
RTOLS = [10 ** (-k / 2) for k in range(4, 27)]
ATOLS_OVER_RTOL = [1, 1e-3, 1e-6]


class Program:
    """A running program, which answers as problems.h describes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.process = subprocess.Popen([path.resolve()], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, *request: object) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(*request, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"{self.path} ended at the request {request}")
        if answer.startswith("failed"):
            raise ArithmeticError(answer.strip())
        return [float(word) for word in answer.split()]


@dataclass
class Run:
    program: Program
    problem: str
    method: str
    rtol: float
    atol: float
    time: float = math.inf
    error: float = math.inf

    def measure(self, seconds: float = 0) -> list[float]:
        time, *gradient = self.program.ask(self.problem, self.method, self.rtol, self.atol, seconds)
        self.time = min(self.time, time)  # noise only adds time
        return gradient


def built_stan(prefix: Path, folder: Path) -> Path:
    source, program = HERE / "peers" / "stan.cpp", folder / "stan_odes"
    if program.exists() and program.stat().st_mtime > max(p.stat().st_mtime for p in (source, HERE / "problems.h")):
        return program
    archive = next(prefix.rglob("libsundials_cvodes.a"), None)
    if not archive:
        sys.exit(f"there is no built CmdStan below {prefix}")
    sundials = archive.parents[1]
    root = sundials.parents[1]
    folders = [root, *root.glob("lib/eigen_*"), *root.glob("lib/boost_*"), sundials / "include", prefix / "include"]
    command = ["c++", "-std=c++17", "-O3", "-march=native", "-DNDEBUG", "-D_REENTRANT", "-DTBB_INTERFACE_NEW"]
    command += [str(source), "-o", str(program), *(f"-isystem{path}" for path in folders)]
    command += [f"-L{archive.parent}", "-lsundials_cvodes", "-lsundials_nvecserial"]
    subprocess.run([*command, f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltbb", "-pthread"], check=True)
    return program


def error_of(gradient: list[float], reference: list[float]) -> float:
    errors = [abs(found / exact - 1) for found, exact in zip(gradient, reference, strict=True)]
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def ladder(program: Program, problem: str, method: str, reference: list[float], verbose: bool) -> Iterator[Run]:
    for share in ATOLS_OVER_RTOL:
        for rtol in RTOLS:
            run = Run(program, problem, method, rtol, rtol * share)
            try:
                run.error = error_of(run.measure(), reference)
                if run.error <= max(ACCURACIES):
                    run.measure()  # so that one unlucky timing does not rule it out
                outcome = f"error {run.error:.1e} in {run.time:,.0f} us"
            except ArithmeticError as failure:  # a tolerance may be too loose or too tight for a method
                outcome = str(failure)
            if verbose:
                print(f"{problem} {method} rtol {run.rtol:.0e} atol {run.atol:.0e}: {outcome}", file=sys.stderr)
            yield run
            if run.error <= min(ACCURACIES):
                break


def fastest(runs: list[Run], accuracy: float, count: int) -> list[Run]:
    return sorted((run for run in runs if run.error <= accuracy), key=lambda run: run.time)[:count]


def print_row(problem: str, accuracy: float, sides: dict[str, list[Run]], rounds: int) -> bool:
    """Times the most promising runs again, by turns. Says whether Spool reached the accuracy both ways."""
    finalists = {side: fastest(runs, accuracy, 4) for side, runs in sides.items()}
    for _ in range(rounds):
        for runs in finalists.values():
            for run in runs:
                run.measure(0.05)
    best = {side: fastest(runs, accuracy, 1)[0] for side, runs in finalists.items() if runs}
    times = {side: best[side].time if side in best else math.nan for side in ("plain", "graph", "stan")}
    cells = [f"{time:,.0f}" for time in times.values()]
    cells += [best["stan"].method if "stan" in best else ""]
    cells += [f"{times['stan'] / times[side]:.2f}" for side in ("plain", "graph")]
    print(f"| `{problem}` | {accuracy:.0e} |", " | ".join(cells).replace("nan", ""), "|", flush=True)
    return "plain" in best and "graph" in best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool", type=Path, help="the program spool_odes")
    parser.add_argument("pattern", nargs="?", default=".", help="a regular expression for the problems to run")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--stan", type=Path, metavar="PREFIX", help="with conda-forge's cmdstan and tbb-devel")
    parser.add_argument("--verbose", action="store_true", help="print every run of the ladders")
    options = parser.parse_args()
    problems = [problem for problem in PROBLEMS if re.search(options.pattern, problem)]
    if not problems:
        parser.error(f"{options.pattern} matches none of {', '.join(PROBLEMS)}")

    spool = Program(options.spool)
    stan = Program(built_stan(options.stan.resolve(), options.spool.parent)) if options.stan else None

    print("| problem | error | plain | graph | Stan Math | its solver | ratio, plain | ratio, graph |")
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    reached = []
    for problem in problems:
        methods = {"plain": (spool, ["plain"]), "graph": (spool, ["graph"])}
        tightest = Run(spool, problem, "graph", 1e-13, 1e-17)
        if stan:
            methods["stan"] = stan, PROBLEMS[problem]
            tightest = Run(stan, problem, PROBLEMS[problem][0], 1e-14, 1e-18)  # the two agree to 1e-10
        reference = tightest.measure()
        sides = {
            side: [run for method in names for run in ladder(program, problem, method, reference, options.verbose)]
            for side, (program, names) in methods.items()
        }
        reached += [print_row(problem, accuracy, sides, options.rounds) for accuracy in ACCURACIES]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
