"""The MPI tree at a size that no test machine has nodes for. Only the agents and the wire are stand-ins."""

from collections import Counter, deque
from functools import partial

from stacktree.agent.wire import frame
from stacktree.fanout.transports import mpi_relay
from stacktree.fanout.wire import End, Hello, RecordReader, Statements

SIZE = 1024


class Agent:
    running = False

    def __init__(self, order):
        host = {"type": "hello", "host": f"n{order.members[0]}"}
        self._records = [host, {"type": "sources", "files": {"a.py": {"1": "x"}}, "notes": []}, {"type": "end"}]

    def read(self):
        records, self._records = self._records, []
        return [mpi_relay.take_apart(frame(record).rstrip(b">\n")) for record in records]


def test_the_root_hears_from_log_n_ranks_and_gets_what_they_share_once(monkeypatch):
    monkeypatch.setattr(mpi_relay, "_LocalAgent", Agent)
    wire, relays, results, received = deque(), {}, [], Counter()

    def start(rank, order, deliver):
        relays[rank] = mpi_relay.Relay(order, rank, partial(send, rank), deliver)

    def send(sender, receiver, message):
        wire.append((sender, receiver, message))

    start(0, mpi_relay.StartRun(0, range(SIZE), [], b"", 600), results.append)
    while relays:
        while wire:
            sender, receiver, message = wire.popleft()
            if isinstance(message, mpi_relay.StartRun):
                start(receiver, message, partial(send, receiver, sender))
            else:
                received[receiver, sender] += len(message.shared)
                relays[receiver].receive(sender, message)
        relays = {rank: relay for rank, relay in relays.items() if relay.poll()}

    assert [shared for (receiver, _), shared in received.items() if receiver == 0] == [1] * 10
    shared = {digest: text for batch in results for digest, text in batch.shared.items()}
    records = [record for batch in results for record in batch.records]
    answers = Counter(
        (rank, type(RecordReader().decode(mpi_relay.put_together(fields, shared)))) for rank, fields in records
    )
    assert answers == {(rank, kind): 1 for rank in range(SIZE) for kind in (Hello, Statements, End)}
