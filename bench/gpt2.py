#!/usr/bin/env python3
"""Fine-tunes GPT-2 in Spool and then in PyTorch, on the same batches, and compares results, times and memory."""

import argparse
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer, GPT2LMHeadModel

TOLERANCE = 1e-3


def megabytes(who: int) -> float:
    return resource.getrusage(who).ru_maxrss * 1024e-6


def fine_tune(model: GPT2LMHeadModel, batches: torch.Tensor) -> tuple[torch.Tensor, list[float]]:
    adam = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    losses, seconds = [], []
    for batch in batches:
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(
            model(batch[:, :-1], use_cache=False).logits.flatten(0, 1), batch[:, 1:].flatten()
        )
        loss.backward()
        adam.step()
        adam.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return torch.tensor(losses), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the gpt2 example")
    parser.add_argument("model", help="its folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    with tempfile.TemporaryDirectory() as out:
        command = [options.program, options.model, options.text, "--steps", "10", "--dropout", "0", "--generate", "0"]
        command += ["--out", out, "--trace", f"{out}/trace"]
        log = subprocess.check_output(command, env=os.environ | {"SPOOL_NUM_THREADS": str(options.threads)}, text=True)
        trace = load_file(f"{out}/trace")
        first = trace["tokens"][None, : len(trace["logits"])]
        before = megabytes(resource.RUSAGE_SELF)
        model = GPT2LMHeadModel.from_pretrained(options.model).eval()  # which turns dropout off
        with torch.no_grad():
            gaps = {"logits": (model(first).logits[0] - trace["logits"]).abs().max()}
        losses, seconds = fine_tune(model, trace["batches"])
        peak = megabytes(resource.RUSAGE_SELF)
        gaps["losses"] = (losses - trace["losses"]).abs().max()
        saved, report = GPT2LMHeadModel.from_pretrained(out, output_loading_info=True)
        with torch.no_grad():
            gaps["loss of the saved model"] = (saved(first, labels=first).loss - model(first, labels=first).loss).abs()
        same_tokens = (
            AutoTokenizer.from_pretrained(out).encode(options.text.read_bytes().decode()) == trace["tokens"].tolist()
        )

    ours = statistics.median(float(figure) for figure in re.findall(r"in (\S+) s", log))
    print(f"a step: Spool {ours:.2f} s, PyTorch {statistics.median(seconds):.2f} s")
    print(f"peak memory: Spool {megabytes(resource.RUSAGE_CHILDREN):.0f} MB,", end=" ")
    print(f"PyTorch {peak:.0f} MB, of which {before:.0f} MB came before the model")
    print("the tokens", "agree" if same_tokens else "differ")
    for name, gap in gaps.items():
        print(f"largest difference in the {name}: {gap:.1e}")
    return 0 if same_tokens and not any(report.values()) and max(gaps.values()) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
