"""How far below Python to look."""

from __future__ import annotations

import click

from stacktree.cli.options.bundles import bundle
from stacktree.fanout import Depth
from stacktree.model.errors import UsageError


@bundle(
    "depth",
    click.option("--native", is_flag=True, help="Add C and C++ frames. Pauses the chosen ranks for about a second."),
    click.option("--gdb", is_flag=True, help="As --native, with ranks and threads that are not Python."),
    click.option(
        "--cuda-gdb",
        is_flag=True,
        help="As --native, with GPU kernels. Pauses the chosen ranks for seconds, and runs driver code in them.",
    ),
    click.option("--all-ranks", is_flag=True, help="Choose all ranks, not just the suspects and one of each class."),
    click.option(
        "--ras",
        is_flag=True,
        help="Ask NCCL 2.28.7 or newer for collective counts and lost peers, in JSON only. "
        "A query can crash a rank in NCCL 2.26.2 to 2.28.9; so far that is known only of queries for text.",
    ),
)
def depth_options(native: bool, gdb: bool, cuda_gdb: bool, all_ranks: bool, ras: bool) -> Depth:
    depth = Depth(native, gdb, cuda_gdb, all_ranks, ras)
    if all_ranks and not depth.pauses:
        raise UsageError("--all-ranks chooses the ranks for a deeper look.", "Add --native, --gdb or --cuda-gdb.")
    return depth
