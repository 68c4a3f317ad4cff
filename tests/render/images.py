"""Draw the pictures in docs/images again, from recordings of real jobs.

    python -m tests.render.images [--record]

It prints each job's text report, for the examples that stand beside the pictures.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import stacktree
from stacktree.model import snapshot_file
from tests.render import browsers
from tests.render.page import Page
from tests.support import ROOT, wait_for
from tests.support.lab import started_lab

IMAGES = ROOT / "docs" / "images"
RECORDINGS = Path(__file__).with_name("recordings")
CORPUS = ROOT / "tests" / "corpus"
RANKS_PER_NODE = 2
PAGE_SIZE = (1200, 1085)


class Job(NamedTuple):
    case: str  # in tests/corpus/hangs
    nodes: int
    culprit: int


JOBS = {
    "tree": Job("dataloader_worker", nodes=4, culprit=5),
    "cycle": Job("p2p_cycle", nodes=2, culprit=2),
    "page": Job("subgroups_2x2", nodes=2, culprit=3),
}


def recording(image):
    return RECORDINGS / f"{image}.json.gz"


def record(lab, image):
    job = JOBS[image]
    folder = lab.home / image
    lab.output("mkdir", "-p", folder / "ready")
    shutil.copy(CORPUS / "hangs" / job.case / "job.py", folder / "train.py")
    shutil.copy(CORPUS / "harness.py", folder)
    flags = f"--nnodes={job.nodes} --nproc-per-node={RANKS_PER_NODE} --node-rank=$SLURM_NODEID --master-addr=node1"
    script = f"cd {folder}; CULPRIT={job.culprit} READY_DIR=ready srun sh -c 'exec torchrun {flags} train.py'"
    with lab.scope():
        number = lab.submit(script, f"--nodelist=node[1-{job.nodes}]", "--exclusive")
        ranks = job.nodes * RANKS_PER_NODE
        wait_for(lambda: len(list(folder.glob("ready/*"))) == ranks, lambda: lab.log(number), timeout=600)
        attached = lab.stacktree("attach", "--job", number, "--timeout", "100", "-o", folder / "out")
        assert attached.returncode == 0, attached.stderr
    text = snapshot_file.encode(snapshot_file.load(folder / "out" / snapshot_file.FILE_NAME)).decode()
    text = text.replace(str(folder), "/home/user/job").replace(sys.prefix, "/opt/env")
    RECORDINGS.mkdir(exist_ok=True)
    snapshot_file.save(snapshot_file.decode(text.encode(), image), recording(image))


def screenshot(report):
    with tempfile.TemporaryDirectory() as folder, browsers.chromium() as browser:
        file = Path(folder, "report.html")
        file.write_bytes(stacktree.render(report, "html"))
        browser.open(file.as_uri(), *PAGE_SIZE)
        Page(browser).box("#selected:not(:empty)")
        return browser.screenshot()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--record", action="store_true", help="first run the jobs again on the Slurm lab; needs root")
    if parser.parse_args().record:
        with started_lab() as lab:
            for image in JOBS:
                record(lab, image)
    for image in JOBS:
        report = stacktree.analyze(stacktree.load(recording(image)))
        picture = screenshot(report) if image == "page" else stacktree.render(report, "png")
        (IMAGES / f"{image}.png").write_bytes(picture)
        print(stacktree.render(report, "text").decode())


if __name__ == "__main__":
    main()
