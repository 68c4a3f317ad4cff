"""What saving, mailing and pasting do to a dump."""

import gzip
import html
import json
import re

import pytest

import stacktree
from stacktree import StacktreeError
from tests.readers.samples import RECORDED, functions, job, prefixed, processes, py_spy, ranks, traceback

CLEAN = job(lambda rank, dump: f"rank {rank}:\n{dump}")
ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "fenced": lambda text: f"```text\n{text}\n```\n",
    "no last newline": str.rstrip,
}
DAMAGE = ENCODINGS | {
    "stray bytes": lambda text: b"\0" * 5000 + text.encode().replace(b"\n", b"\xff\0\n"),
    "colours": lambda text: re.sub(r"(\w+\.py|Thread \d+)", "\x1b[36m\\1\x1b[0m", text),
    "fences": lambda text: text.replace("Process", "````bash\nProcess").replace("40)\n", "40)\n````\n"),
    "glued fences": lambda text: text.replace("Process", "```Process").replace("40)\n", "40)```\n"),
    "quoted": lambda text: prefixed("> ", text),
    "bold": lambda text: re.sub(r"(all_reduce .*)", r"**\1**", text),
    "html": lambda text: f"<pre>\n{html.escape(text)}</pre>".replace("\n", "<br>\n"),
    "padded": lambda text: text.replace("\n", "     \n"),
    "tabs": lambda text: text.replace("    ", "\t "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "no indentation": lambda text: text.replace("    ", ""),
    "doubled newlines": lambda text: text.replace("\n", "\n\n"),
    "wrapped": lambda text: text.replace("distributed_c10d", "distribu\nted_c10d"),
    "an unknown prefix": lambda text: re.sub(r"(?m)^(?=[PT ])", "app | INFO | ", text),
    "a progress bar": lambda text: text.replace("Process", " 10%|#   | 1/10 [00:01<00:09]Process"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_text(damage, read):
    assert read(DAMAGE[damage](CLEAN)) == read(CLEAN)


@pytest.mark.parametrize("damage", ENCODINGS)
@pytest.mark.parametrize("name", ["one/py-spy.json", "flight/group-json/trace_rank_2.json"])
def test_json(name, damage, read):
    text = (RECORDED / name).read_text()
    assert read({"rank2.json": ENCODINGS[damage](text)}) == read({"rank2.json": text})


def test_json_with_its_keys_in_another_order(read):
    text = (RECORDED / "one" / "py-spy.json").read_text()
    assert read(json.dumps([dict(reversed(thread.items())) for thread in json.loads(text)])) == read(text)


def test_json_amid_other_text_is_pointed_out(read):
    with pytest.raises(StacktreeError, match="JSON amid other text"):
        read(prefixed("0: ", (RECORDED / "one" / "py-spy.json").read_text()))


@pytest.mark.parametrize("separator", ["", " ", " 10%|#  |"])
def test_only_rank_labels_are_left_between_lines(separator, read):
    text = "".join(prefixed(f"[rank{rank}]: ", traceback("KeyboardInterrupt")) for rank in (3, 13))
    snapshot = read(
        text.replace("\n", separator) if len(separator) < 2 else text.replace("[rank3]: T", separator + "[rank3]: T")
    )
    assert ranks(snapshot) == [13, 3]
    assert [functions(process) for process in processes(snapshot)] == [["<module>", "step"]] * 2


def test_a_paste_that_starts_within_a_stack(read):
    [process] = processes(read("".join(py_spy().splitlines(keepends=True)[-2:])))
    assert functions(process) == ["<module>", "step"]


def mixed(*texts):
    return "".join(
        line for lines in zip(*(text.splitlines(keepends=True) for text in texts), strict=True) for line in lines
    )


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (mixed(py_spy(pid=1), py_spy(pid=2)), "interleaved"),
        (mixed(*[(RECORDED / "one" / "faulthandler.txt").read_text()] * 2), "interleaved"),
        (mixed(*[traceback("")] * 2), "interleaved"),
        (py_spy().partition('"\n')[2].replace("\n", " "), "lost its newlines"),
        (traceback("").replace("\n", " "), "lost its newlines"),
    ],
    ids=["py-spy", "faulthandler", "tracebacks", "flat py-spy", "flat traceback"],
)
def test_what_is_beyond_recovery_is_said_to_be_so(text, word, read):
    with pytest.raises(StacktreeError, match=f"{word}.*beyond recovery"):
        read(text)


def test_real_garbling_makes_up_no_stack():
    snapshot = stacktree.load(RECORDED / "logs" / "garbled.log")
    assert any("interleaved" in note for note in snapshot.notes)
    assert {tuple(functions(process)) for process in processes(snapshot)} == {
        ("<module>", "test_train", "load_batch", "wait", "wait")
    }


def test_a_whole_traceback_after_interleaved_ones_counts(read):
    snapshot = read(mixed(*[traceback("KeyboardInterrupt")] * 2) + traceback("KeyboardInterrupt"))
    assert [functions(process) for process in processes(snapshot)] == [["<module>", "step"]]


def test_ray_says_that_it_dropped_lines(read):
    text = prefixed("(Worker pid=7) ", traceback("KeyboardInterrupt")).replace(
        "in step", "in step [repeated 3x across cluster]"
    )
    snapshot = read(text)
    assert [(process.pid, functions(process)) for process in processes(snapshot)] == [(7, ["<module>", "step"])]
    assert "RAY_DEDUP_LOGS" in snapshot.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "#0 building with docker\n#1 DONE 0.0s\n#2 CACHED\n#3 CACHED\n",
        "warning raised in setup (config.py:12)\nload (config.py:12)\n",
        'if "CUDA out of memory" in str(error):\n',
        "frame #8: c10d::ProcessGroupNCCL::watchdogHandler() + 0xaf (0x7f00 in /lib/libtorch_cuda.so)\n" * 2,
    ],
)
def test_look_alikes_are_no_evidence(text, read):
    with pytest.raises(StacktreeError, match="No stacks or other evidence in job"):
        read(text)
