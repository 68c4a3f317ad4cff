"""`junit.xml`: one test case, which CI systems show beside the job's own tests."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stacktree.model.report import Report
from stacktree.render import text
from stacktree.render.safe import plain


def render(report: Report, reason: str = "", failed: bool = True) -> bytes:
    counts = {"tests": "1", "failures": str(int(failed)), "errors": "0"}
    suites = Element("testsuites", counts)
    suite = SubElement(suites, "testsuite", {"name": "stacktree", **counts})
    case = SubElement(suite, "testcase", classname="stacktree", name=plain(report.job) or "job")
    message = plain(f"{reason} {report.verdict.summary}".strip())
    if failed:
        outcome = SubElement(case, "failure", message=message, type=report.verdict.kind)
    else:
        outcome = SubElement(case, "system-out")
    outcome.text = f"{message}\n\n{text.render(report).decode()}"
    indent(suites)
    document: bytes = tostring(suites, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
