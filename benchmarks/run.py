"""Runs titer and each installed peer, one after the other, on the same device and rows."""

import argparse
import json
from dataclasses import asdict
from functools import partial

import host
import measuring
import torch
import training
import transformers
from workloads import DEVICE, DTYPE

from titer.engine.device import device_name

PEERS = ["peft", "transformers", "unsloth"]
BENCHMARKS = (
    {name: partial(training.benchmark, name) for name in training.JOBS}
    | measuring.BENCHMARKS
    | host.BENCHMARKS
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    setting = {"device": device_name(DEVICE), "dtype": str(DTYPE), "versions": versions}
    for name in arguments.names:
        outcome = BENCHMARKS[name](frozenset(arguments.peers))
        if arguments.json:
            print(json.dumps({"name": name, **asdict(outcome), **setting}), flush=True)
            continue
        print(f"{name} on {setting['device']}: {outcome.ours:,.1f} {outcome.unit}")
        for peer, speed in outcome.peers.items():
            print(f"  {peer}: {speed:,.1f} (titer is {outcome.ours / speed:.2f}x)")
        for key, note in outcome.notes.items():
            print(f"  {key}: {note}")


if __name__ == "__main__":
    main()
