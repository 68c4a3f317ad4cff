"""Reports built directly, so that renderers are tested apart from the analysis."""

import msgspec

from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import (
    Collective,
    CounterValue,
    Detail,
    HelperStack,
    Local,
    Placement,
    Problem,
    ProcessRef,
    RankClass,
    Report,
    StepCounter,
    Verdict,
    WaitEdge,
)
from stacktree.model.states import State
from stacktree.model.steps import ShellCommand
from stacktree.model.tree import Location, Trace, Tree, TreeNode

HOSTILE = (
    "</script><img src=x onerror=\"window.hacked=1\"> <!-- ]]> &amp; 'q' \\N \\G \\l \\"
    "\x1b[2J\x1b]0;x\x07\x9b\0\r\n\u202e\u2028\ufffe 訓練 \udc80 ; [bold]{{x}}"
)
COMMAND = "srun --jobid 4242 --overlap -N1 -n1 -w gpu018 /opt/software/python/bin/py-spy dump --native --pid 15146"


def members(text):
    return Members(RankSet.parse(text))


def own(function, line, source="", file="train.py"):
    return Location(function, f"/home/a/{file}", line, file, source)


def library(function, path, line):
    return Location(function, f"/venv/site-packages/{path}", line, path, library=True)


MODULE = own("<module>", 80, "main()")
ALL_REDUCE = (
    MODULE,
    own("main", 55, "sync_gradients(model)"),
    own("sync_gradients", 43, "dist.all_reduce(grad)"),
    library("wrapper", "torch/distributed/c10d_logger.py", 83),
    library("all_reduce", "torch/distributed/distributed_c10d.py", 3007),
)
LOADING = (
    MODULE,
    own("main", 53, "batch = next(batches)"),
    library("__next__", "torch/utils/data/dataloader.py", 741),
    library("_next_data", "torch/utils/data/dataloader.py", 1524),
    library("get", "multiprocessing/queues.py", 113),
    library("select", "selectors.py", 415),
)


def rank_class(ranks, label, frames, **more):
    who = members(ranks) if isinstance(ranks, str) else ranks
    rank = next(iter(who.ranks), None)
    site = next((frame for frame in reversed(frames) if not frame.library), None)
    process = ProcessRef(rank, f"gpu{(rank or 0) // 8 + 1:03}", 15102, "python train.py")
    defaults = {"state": State.COLLECTIVE, "site": site, "representative": process}
    return RankClass(members=who, label=label, frames=frames, **defaults | more)


def tree_of(traces, classes):
    nodes = [(Location("job", kind="note"), [], [], {})]
    for trace in traces:
        path = [0]
        for location in trace.locations[: trace.shown]:
            path.append(nodes[path[-1]][3].setdefault(location, len(nodes)))
            if path[-1] == len(nodes):
                nodes.append((location, [], [], {}))
        for index in path:
            nodes[index][1].append(trace)
        nodes[path[-1]][2].append(trace)
    return Tree(tuple(_node(*node, classes) for node in nodes))


def _node(location, traces, ending, children, classes):
    passing = tuple(sorted({trace.rank_class for trace in traces}))
    who = Members.union(trace.members for trace in traces)
    suspect = any(classes[index].suspect for index in passing)
    return TreeNode(location, who, passing, tuple(children.values()), suspect, tuple(ending))


def report_of(classes, traces=None, verdict=None, **more):
    if traces is None:
        stacks = [rank_class.frames or (Location("no stack", kind="note"),) for rank_class in classes]
        traces = [Trace(stack, len(stack), classes[at].members, at, (0, 1, 2)) for at, stack in enumerate(stacks)]
    seen = RankSet.union(rank_class.members.ranks for rank_class in classes)
    size = seen.spans[-1][1] + 1 if seen else 0
    hosts = [Placement(f"gpu{r // 8 + 1:03}", tuple(range(r, min(r + 8, size))), True) for r in range(0, size, 8)]
    suspects = RankSet.union(rank_class.members.ranks for rank_class in classes if rank_class.suspect)
    fields = {
        "status": "hung",
        "kind": "straggler",
        "confidence": "high",
        "suspects": suspects,
        "window": "nothing moved in 3 samples over 2 s",
        "headline": f"Look at ranks {suspects.brief()}.",
    }
    defaults = {
        "job": "job 4242",
        "coverage": f"{len(seen):,} of {size:,} ranks on {len(hosts):,} nodes",
        "world_size": size or None,
        "placements": tuple(hosts),
        "sample_count": 3,
    }
    return Report(
        ranks_seen=seen,
        verdict=Verdict(**fields | (verdict or {})),
        classes=tuple(classes),
        traces=tuple(traces),
        tree=tree_of(traces, classes),
        **defaults | more,
    )


def straggler():
    decode = own("Images.decode", 36, "data = os.read(source, 1)", "data.py")
    worker = (library("_worker_loop", "torch/utils/data/_utils/worker.py", 358), decode)
    suspect = rank_class(
        "137",
        "data loading",
        LOADING,
        state=State.DATA_LOADING,
        suspect=True,
        details=(Detail("worker pid 15146 is blocked reading a pipe", decode, "index=13"),),
        threads=(HelperStack("thread QueueFeederThread", "idle", (library("wait", "threading.py", 320),), True),),
        children=(HelperStack("pid 15146 (python train.py)", "reading a pipe", worker, False),),
        command=COMMAND,
    )
    verdict = {
        "hosts": "gpu018",
        "processes": (suspect.representative,),
        "headline": "Look at rank 137 on gpu018 (pid 15102).",
        "summary": "Rank 137 on gpu018 is waiting for a DataLoader worker; the others wait for it in all_reduce.",
        "evidence": ("It is the only rank not waiting for a peer.",),
        "steps": (ShellCommand(COMMAND),),
    }
    steps = tuple(3 if rank == 137 else 4 for rank in range(512))
    step = Local("main", "step", tuple(range(512)), (), steps)
    return report_of([suspect, rank_class("0-136,138-511", "all_reduce", ALL_REDUCE)], verdict=verdict, locals=(step,))


def two_groups():
    """Rank 137 holds up its tensor-parallel group, whose members hold up their data-parallel groups."""
    tensor = RankSet.parse("136-143")
    suspect = RankSet([137])
    site = own("Attention.forward", 88, "dist.all_reduce(x, group=tp)", "model.py")
    calls = [_call("12", "tp", tensor, suspect, number=91_022, site=site, age=420.0)]
    waits = [WaitEdge(Members(tensor - suspect), Members(suspect), "all_reduce")]
    for late in tensor:
        data = RankSet(range(late % 8, 512, 8))
        calls.append(_call(str(100 + late % 8), "dp", data, RankSet([late]), number=7, site=ALL_REDUCE[2]))
    waits.append(WaitEdge(members("0-135,144-511"), Members(tensor - suspect), "all_reduce"))
    values = (CounterValue(RankSet.below(512) - tensor, 18_205), CounterValue(tensor, 18_204))
    progress = StepCounter("step", values)
    return msgspec.structs.replace(straggler(), collectives=tuple(calls), waits=tuple(waits), progress=progress)


def _call(group, description, ranks, missing, **more):
    named = {"group": group, "description": description, "operation": "all_reduce"}
    return Collective(members=ranks, entered=ranks - missing, missing=missing, **named, **more)


def one_stuck(size, rank):
    stuck = rank_class(str(rank), "data loading", LOADING, suspect=True)
    others = Members(RankSet.below(size) - stuck.members.ranks)
    return report_of([stuck, rank_class(others, "all_reduce", ALL_REDUCE)])


def fan_in(size):
    """Rank 0 is stuck, and each other rank waits for the one with a third of its number."""
    waits = [WaitEdge(members(str(rank)), members(str(rank // 3)), "recv") for rank in reversed(range(1, size))]
    return msgspec.structs.replace(one_stuck(size, 0), waits=tuple(waits))


def deadlock(size=3):
    receive = (MODULE, own("exchange", 21, "comm.recv(source=peer)"))
    ring = rank_class(f"0-{size - 1}", "recv", receive, suspect=True)
    rest = rank_class(f"{size}-{size + 4}", "all_reduce", ALL_REDUCE)
    waits = [WaitEdge(rest.members, members("0"), "all_reduce")]
    waits += [WaitEdge(members(str(r)), members(str((r + 1) % size)), "recv", True) for r in reversed(range(size))]
    problem = Problem("no answer in 15 s", RankSet.parse("8-15"), "gpu002")
    report = report_of([ring, rest], verdict={"kind": "deadlock"}, waits=tuple(waits), problems=(problem,))
    return msgspec.structs.replace(report, placements=(*report.placements, Placement("silent01", (), False)))


def chain(size=12):
    receive = (MODULE, own("stage", 21, "dist.recv(x, src=rank + 1)"))
    classes = [
        rank_class(str(size), "data loading", LOADING, suspect=True),
        rank_class(f"0-{size - 1}", "recv", receive),
    ]
    return report_of(classes, waits=tuple(WaitEdge(members(str(r)), members(str(r + 1)), "recv") for r in range(size)))


def absent():
    """Rank 21 is dead, and the host of ranks 8-15 did not answer."""
    classes = [
        rank_class("21", "dead", (), suspect=True, state=State.DEAD),
        rank_class("0-7,16-20,22-31", "all_reduce", ALL_REDUCE),
        rank_class("8-15", "unreached", (), state=State.UNREACHED),
    ]
    problems = (Problem("killed by SIGKILL", RankSet([21]), "gpu003"), Problem("no answer in 15 s", hosts="gpu002"))
    report = report_of(classes, verdict={"kind": "dead-rank"}, problems=problems)
    hosts = [Placement("gpu002", (), False) if place.host == "gpu002" else place for place in report.placements]
    return msgspec.structs.replace(report, placements=tuple(hosts))


def moving():
    """Rank 0 was loading in the first sample, and has joined the others since."""
    everyone = rank_class("0-3", "all_reduce", ALL_REDUCE)
    traces = [
        Trace(ALL_REDUCE, 4, members("1-3"), 0, (0, 1, 2)),
        Trace(ALL_REDUCE, 4, members("0"), 0, (1, 2)),
        Trace(LOADING, len(LOADING), members("0"), 0, (0,)),
        Trace((library("wait", "threading.py", 320),), 1, members("0-3"), 0, (0, 1, 2), "heartbeat"),
    ]
    return report_of([everyone], traces, {"status": "progressing", "kind": "none", "headline": "The job moves."})


def deep(depth):
    layers = [
        own(f"Block{n}.forward", n + 1, "x = self.layer(x)", "model.py")
        if n % 4 == 0
        else library("_call_impl", "torch/nn/modules/module.py", 1700 + n % 4)
        for n in range(depth)
    ]
    stuck = rank_class("5", "sleeping", (MODULE, *layers, own("retry", 9, "time.sleep(60)")), suspect=True)
    return report_of([stuck, rank_class("0-4,6-15", "all_reduce", (MODULE, *layers[: depth // 2], *ALL_REDUCE[2:]))])


def strided(size):
    stuck = rank_class(Members(RankSet(range(3, size, 8))), "data loading", LOADING, suspect=True)
    return report_of([stuck, rank_class(Members(RankSet.below(size) - stuck.members.ranks), "all_reduce", ALL_REDUCE)])


def all_different(size):
    def stack(rank):
        return MODULE, own(f"stage{rank % 50}", 7, "task()"), own(f"task{rank}", rank + 1, "work()")

    classes = [rank_class(str(rank), "computing", stack(rank), suspect=rank < size - 1) for rank in range(size)]
    return report_of(classes)


def comb(size):
    """Every rank is one call deeper in a recursion than the last."""
    frames = (own("descend", 4, "descend(n - 1)"),) * size
    return report_of([rank_class(str(rank), "computing", frames[: rank + 1]) for rank in reversed(range(size))])


def hostile(text=HOSTILE):
    frame = Location(text, text, 1, text, text)
    hidden = Location(text, text, 2, text, text, library=True)
    helper = HelperStack(text, text, (frame,), False)
    stuck = rank_class(
        Members(RankSet([0]), (text,)),
        text,
        (Location(text, kind="note"), hidden, hidden, frame),
        suspect=True,
        representative=ProcessRef(0, text, 1, text),
        locals=text,
        details=(Detail(text, frame, text),),
        threads=(helper,),
        children=(helper,),
        command=text,
    )
    verdict = dict.fromkeys(("hosts", "window", "headline", "summary"), text)
    return report_of(
        [stuck, rank_class("1-3", "all_reduce", ALL_REDUCE)],
        verdict=verdict | {"evidence": (text,), "steps": (text,), "processes": (stuck.representative,)},
        job=text,
        taken=text,
        problems=(Problem(text, RankSet([1]), text),),
        waits=(WaitEdge(members("1-3"), stuck.members, text),),
        placements=(Placement(text, (0, 1, 2, 3), True, (1, 2, 3, 4)),),
        collectives=(_call(text, text, RankSet.below(4), RankSet([0]), number=None, site=frame),),
        progress=StepCounter(text, (CounterValue(RankSet.below(4), 1),)),
        locals=(Local(text, text, (0, 1), (text,), (text, 1, 2)),),
        command_template="ssh %HOST% py-spy dump --pid %PID%",
    )


def empty():
    verdict = {"status": "unknown", "kind": "none", "confidence": "low", "headline": "No rank could be read."}
    return report_of([], verdict=verdict, problems=(Problem("no answer in 15 s", hosts="gpu001"),))
