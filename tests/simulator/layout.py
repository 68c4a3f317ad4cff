"""A training job in the style of Megatron: its process groups, and the calls that each rank means to make."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

STEPS = 3
PREVIOUS_STAGE, NEXT_STAGE = -1, 1


class Call(NamedTuple):
    kind: str  # of group: world, data, tensor, pipeline, embedding or expert
    operation: str  # a collective's name, or "p2p"
    size: int
    peer: int = 0  # PREVIOUS_STAGE or NEXT_STAGE
    transfers: tuple[str, ...] = ()  # "send" and "recv", in the order of posting
    sync: bool = False  # the host waits for the result, as in `.item()`


class Group(NamedTuple):
    name: str
    kind: str
    members: range


LAYER = (
    Call("tensor", "_all_gather_base", 4096),
    Call("expert", "all_to_all", 2048),
    Call("tensor", "_reduce_scatter_base", 4096),
)
END_OF_STEP = (
    Call("embedding", "all_reduce", 50_000),
    Call("data", "_reduce_scatter_base", 65_536),
    Call("data", "_all_gather_base", 65_536),
    Call("world", "all_reduce", 1, sync=True),
)


@dataclass(frozen=True)
class Layout:
    tensor: int
    data: int
    pipeline: int
    expert: int  # divides `data`
    microbatches: int
    batched: bool  # sends and receives go through batch_isend_irecv
    queue: int  # how many calls the host may be ahead of the device

    @property
    def ranks(self):
        return self.tensor * self.data * self.pipeline

    def stage(self, rank):
        return rank // (self.tensor * self.data)

    @cached_property
    def groups(self):
        """For each rank, its groups by kind, in the order of creation. torch names a group by that order."""
        groups = [{} for _ in range(self.ranks)]
        for number, (kind, members) in enumerate(self._memberships()):
            group = Group(str(number), kind, members)
            for rank in members:
                groups[rank][kind] = group
        return groups

    def _memberships(self):
        per_stage = self.tensor * self.data
        yield "world", range(self.ranks)
        yield from self._split("data", self.data, self.tensor)
        yield from self._split("tensor", self.tensor, 1)
        for _, members in self._split("pipeline", self.pipeline, per_stage):
            yield "pipeline", members
            # Only the first and last stages have this group, so the ranks' local ids of later groups differ.
            yield "embedding", members[:: max(self.pipeline - 1, 1)]
        yield from self._split("expert", self.expert, self.tensor)

    def _split(self, kind, size, stride):
        for block in range(0, self.ranks, size * stride):
            for first in range(block, block + stride):
                yield kind, range(first, block + size * stride, stride)

    def kinds(self, rank):
        """The kinds of group in which the rank has peers."""
        return [kind for kind, group in self.groups[rank].items() if len(group.members) > 1]

    def program(self, rank):
        """All the calls of the rank, in order."""
        kinds = self.kinds(rank)
        step = [*self._one_forward_one_backward(self.stage(rank)), *END_OF_STEP]
        step = [call for call in step if call.kind in kinds]
        return [Call("world", "all_reduce_barrier", 1, sync=True), *step * STEPS]

    def _one_forward_one_backward(self, stage):
        warmup = min(self.pipeline - stage - 1, self.microbatches)
        steady = self.microbatches - warmup
        for _ in range(warmup):
            yield from self._exchange(stage, PREVIOUS_STAGE, "recv")
            yield from LAYER
            yield from self._exchange(stage, NEXT_STAGE, "send")
        if steady:
            yield from self._exchange(stage, PREVIOUS_STAGE, "recv")
        for left in reversed(range(steady)):
            yield from LAYER
            yield from self._exchange(stage, NEXT_STAGE, "send", "recv")
            yield from LAYER
            if left:
                yield from self._exchange(stage, PREVIOUS_STAGE, "recv", "send")
            else:
                yield from self._exchange(stage, PREVIOUS_STAGE, "send")
        for _ in range(warmup):
            yield from self._exchange(stage, NEXT_STAGE, "recv")
            yield from LAYER
            yield from self._exchange(stage, PREVIOUS_STAGE, "send")

    def _exchange(self, stage, peer, *transfers):
        if not 0 <= stage + peer < self.pipeline:
            return []
        if self.batched:
            return [Call("pipeline", "p2p", 4096, peer, transfers)]
        return [Call("pipeline", "p2p", 4096, peer, (transfer,)) for transfer in transfers]


def random_layout(random, ranks):
    """A layout of that many ranks."""
    tensor = random.choice(_divisors(ranks, 8))
    pipeline = random.choice(_divisors(ranks // tensor, 4))
    data = ranks // tensor // pipeline
    return Layout(
        tensor=tensor,
        data=data,
        pipeline=pipeline,
        expert=random.choice(_divisors(data, 8)),
        microbatches=random.randint(1, 4),
        batched=random.random() < 0.5,
        queue=random.choice([1, 4, 12]),
    )


def _divisors(number, largest):
    return [divisor for divisor in range(1, largest + 1) if number % divisor == 0]
