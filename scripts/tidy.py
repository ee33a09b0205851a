#!/usr/bin/env python3
"""Runs clang-tidy on the named sources, with the flags that they have in build/.

Most of its time goes in the standard headers. So sources with the same flags are joined, and checked as one file.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

BUILD = Path("build").resolve()
MOST_IN_A_BATCH = 16
NOT_FOR_CLANG = re.compile(
    r" (-fno-gnu-unique|-Wno-maybe-uninitialized|-Wno-subobject-linkage|-include \S*cmake_pch.hxx|-[oc] \S+)"
)
PRIVATE_PART = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(
    r"^(?!TEST|template <.*>$|namespace|using namespace|using \S+;)\w.*?\b(\w+)(?:[({]| [={]| : | final)", re.MULTILINE
)


@dataclass
class Batch:
    flags: list[str]
    sources: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def flags_for_clang(command: str) -> list[str]:
    """Of nvcc's flags it keeps the definitions and the folders, and adds those of clang's own CUDA mode."""
    compiler, *flags = shlex.split(NOT_FOR_CLANG.sub("", command))
    if Path(compiler).name != "nvcc":
        return flags
    toolkit = Path(compiler).resolve().parents[1]
    return [
        *(flag.replace("-isystem=", "-isystem") for flag in flags if flag.startswith(("-D", "-I", "-isystem="))),
        *("-xcuda", "-std=c++20", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"),
        *(f"-isystem{toolkit}/include/cccl", "-Xclang", "-fcuda-allow-variadic-functions"),
        # Clang is older than the toolkit, and looks for textures that have gone.
        *("-Wno-unknown-cuda-version", "-D__CLANG_CUDA_TEXTURE_INTRINSICS_H__"),
        "-Iscripts/tidy_include",
    ]


def parts(compiled: Path) -> list[Path]:
    """The file itself, or the sources that a unity build has joined in it."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'#include "(.*)"', compiled.read_text())]


def flags_of_sources() -> dict[Path, list[str]]:
    """The build has each CPU kernel several times, and the first serves."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    return {
        source: flags_for_clang(entry["command"])
        for entry in reversed(entries)
        for source in parts(Path(entry["file"]))
    }


def private_names(text: str) -> set[str]:
    """Those that would clash if two joined files had them."""
    names = {name for part in PRIVATE_PART.findall(text) for name in DECLARED_NAME.findall(part)}
    text = text.replace("BENCHMARK_MAIN", "int main")
    return names | set(re.findall(r'^(?:#define|int|extern "C" int) (\w+)', text, re.MULTILINE))


def make_batches(sources: list[Path]) -> list[Batch]:
    known = flags_of_sources()
    batches: list[Batch] = []
    for source in sources:
        flags = known.get(source, ["-std=c++20", f"-I{BUILD / 'include'}"])
        names = private_names(source.read_text())
        fitting = (
            batch
            for batch in batches
            if batch.flags == flags and len(batch.sources) < MOST_IN_A_BATCH and not batch.names & names
        )
        batch = next(fitting, None) or Batch(flags)
        if not batch.sources:
            batches.append(batch)
        batch.sources.append(source)
        batch.names |= names
    return sorted(batches, key=lambda batch: -len(batch.sources))


def tidy(source: Path, flags: list[str]) -> str:
    """Returns its findings."""
    program = "clang-tidy-16" if "-xcuda" in flags else "clang-tidy"  # version 14 crashes on C++20's std::pair there
    command = [program, "--quiet", "--config-file=.clang-tidy", str(source), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout or done.stderr if done.returncode != 0 else ""


def check(sources: list[Path], flags: list[str]) -> str:
    if len(sources) == 1:
        return tidy(sources[0], flags)
    lines = [
        (source, number, text) for source in sources for number, text in enumerate(source.read_text().split("\n"), 1)
    ]
    joined = BUILD / "tidy" / ("-".join(sources[0].parts[-3:]) + ".cpp")
    joined.parent.mkdir(exist_ok=True)
    joined.write_text("\n".join(text for _, _, text in lines))
    folders = {f"-iquote{source.parent}" for source in sources}
    findings = tidy(joined, [*flags, *folders, "-Wno-shadow"])
    if "[clang-diagnostic-" in findings:  # they may clash after all
        print("checking in halves:", re.findall(r".*\[clang-diagnostic-", findings)[0], file=sys.stderr)
        half = len(sources) // 2
        return check(sources[:half], flags) + check(sources[half:], flags)
    place = re.escape(str(joined)) + r":(\d+)"
    return re.sub(place, lambda found: "{}:{}".format(*lines[int(found[1]) - 1]), findings)


def main() -> int:
    batches = make_batches([Path(name).resolve() for name in sys.argv[1:]])
    is_clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(lambda batch: check(batch.sources, batch.flags), batches):
            print(findings, end="", flush=True)
            is_clean = is_clean and not findings
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
