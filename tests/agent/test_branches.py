"""The `if` and `else` lines around a line of source."""

import ast

import pytest

from stacktree.agent.sample import branches

SOURCE = """\
if ready:
    def train():
        for batch in loader:
            if rank == 0:
                with lock:
                    if step % 10:
                        save()
            elif rank == 1:
                wait()
            else:
                # comment
                barrier()
            if all_reduce(
                flag
            ):
                pass
"""


@pytest.mark.parametrize(("line", "heads"), [(7, [4, 6]), (9, [8]), (12, [10]), (3, None), (14, None), (99, None)])
def test_the_heads_of_the_branches_within_the_function(line, heads):
    assert branches.around(ast.parse(SOURCE), SOURCE.splitlines(), [line]).get(line) == heads
