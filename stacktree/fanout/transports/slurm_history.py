"""What Slurm remembers of a job: the controller for some minutes after its end, and then the accounting database."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_states import Phase, phase_of
from stacktree.model.errors import StacktreeError

_WORD_FIELD = re.compile(r"(?:^| )(\w+)=(\S*)", re.MULTILINE)
_TEXT_FIELD = re.compile(r"(?:^ +|^JobId=.*? )(JobName|WorkDir|StdOut|StdErr)=(.*)", re.MULTILINE)
_SACCT_FIELDS = ("JobID", "JobIDRaw", "JobName", "User", "State", "Start", "End", "NodeList", "WorkDir")
_NEWER_SACCT_FIELDS = ("StdOut", "StdErr", "SubmitLine")  # the first two from Slurm 24.05, the last from 21.08
_SEPARATOR = "\x1f"
_OUTPUT_FLAG = re.compile(r" (?:--output[= ]|--error[= ]|-[oe] ?)(\S+)")
_PLACEHOLDER = re.compile(r"%([0-9]{0,2})(.)")
_MAX_CHOICES = 10


class JobRecord(NamedTuple):
    id: str  # 7 or 7_3
    raw_id: str
    name: str = ""
    user: str = ""
    state: str = ""
    start: float | None = None  # of its last run, in seconds since 1970
    end: float | None = None  # None while it runs
    nodes: str = ""
    folder: Path | None = None  # where it was submitted
    outputs: tuple[str, ...] = ()  # patterns as for `sbatch --output`

    def output_files(self) -> list[Path]:
        """Return the files that Slurm was told to write the job's output to."""
        folder = glob.escape(str(self.folder or ""))
        found = []
        for output in self.outputs:
            pattern = _PLACEHOLDER.sub(self._filled_in, glob.escape(output))
            found += glob.glob(os.path.join(folder, pattern))
        return [Path(name) for name in sorted(set(found)) if os.path.isfile(name)]

    def _filled_in(self, placeholder: re.Match[str]) -> str:
        array, _, task = self.id.partition("_")
        numbers = {"j": self.raw_id, "A": array, "a": task}
        width, letter = placeholder.groups()
        if number := numbers.get(letter):
            return number.zfill(int(width or 0))
        words = {"%": "%", "J": f"{self.raw_id}*", "u": glob.escape(self.user), "x": glob.escape(self.name)}
        return words.get(letter, "*")


def find_record(client: SlurmClient, job: str) -> JobRecord | None:
    """Return the job's record, or None if Slurm has forgotten it.

    Of a heterogeneous job it is the first component's, which has the logs.
    """
    records = _from_controller(client, job)
    if not records:
        with suppress(StacktreeError):  # many clusters keep no accounts
            records = _from_accounting(client, job)
    tasks = [record.id for record in records if "_" in record.id]
    if len(tasks) > 1:
        tasks.sort(key=lambda task: (len(task), task))
        choices = ", ".join(tasks[:_MAX_CHOICES])
        raise StacktreeError(f"Job {job} is an array.", f"Choose one task with --job, such as {choices}.")
    return min(records, key=lambda record: (len(record.raw_id), record.raw_id), default=None)


def _from_controller(client: SlurmClient, job: str) -> list[JobRecord]:
    text = "\n".join(client.ask("scontrol", "--all", "show", "job", job))
    records = []
    for block in re.split(r"^(?=JobId=)", text, flags=re.MULTILINE)[1:]:
        fields = dict(reversed(_WORD_FIELD.findall(block)))  # of two fields with one name, the first counts
        fields.update(_TEXT_FIELD.findall(block))
        job_id = fields.get("HetJobId", fields["JobId"])
        if "ArrayTaskId" in fields:
            job_id = f"{fields['ArrayJobId']}_{fields['ArrayTaskId']}"
        fields |= {
            "JobID": job_id,
            "JobIDRaw": fields["JobId"],
            "User": fields.get("UserId", "").partition("(")[0],
            "State": fields.get("JobState", ""),
            "Start": fields.get("StartTime", ""),
            "End": fields.get("EndTime", ""),
        }
        records.append(_record(fields))
    return records


def _from_accounting(client: SlurmClient, job: str) -> list[JobRecord]:
    known = " ".join(client.ask("sacct", "--helpformat")).split()
    newer = [name for name in _NEWER_SACCT_FIELDS if name in known]
    names = [*_SACCT_FIELDS, *newer]
    flags = "--noheader", "--allocations", "--parsable2", f"--delimiter={_SEPARATOR}"
    records = []
    for line in client.ask("sacct", *flags, f"--jobs={job}", f"--format={','.join(names)}"):
        values = line.split(_SEPARATOR)
        if len(values) == len(names):  # a submit line can go on over more lines
            records.append(_record(dict(zip(names, values, strict=True))))
    return records


def _record(fields: dict[str, str]) -> JobRecord:
    """Return the record for fields that are named as sacct names them."""
    state = fields["State"].partition(" ")[0]  # CANCELLED by 1000
    has_ended = phase_of(state) in (Phase.STOPPING, Phase.ENDED)
    outputs = [fields[name] for name in ("StdOut", "StdErr") if fields.get(name)]
    return JobRecord(
        id=fields["JobID"].partition("+")[0],
        raw_id=fields["JobIDRaw"],
        name=fields.get("JobName", ""),
        user=fields["User"],
        state=state,
        start=None if state == "PENDING" else _time(fields["Start"]),
        end=_time(fields["End"]) if has_ended else None,
        nodes=fields.get("NodeList", "").replace("(null)", "").replace("None assigned", ""),
        folder=Path(fields["WorkDir"]) if fields.get("WorkDir") else None,
        outputs=tuple(outputs or _OUTPUT_FLAG.findall(fields.get("SubmitLine", ""))),
    )


def _time(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:  # Unknown
        return None
