#!/usr/bin/env python3
"""count_tests.py RESULTS: prints how many test cases passed, failed and skipped.

Bazel itself counts targets, and calls one passed even if all its cases skipped. RESULTS is what
--build_event_json_file wrote, so results left by earlier commands are not counted, or else a folder
of JUnit reports.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def verdict(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def bazel_reports(events: Path) -> Iterator[Path]:
    for line in events.read_text().splitlines():
        for output in json.loads(line).get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                yield Path(unquote(urlparse(output["uri"]).path))


def main(results: Path) -> None:
    counts: Counter[str] = Counter()
    for report in results.glob("*.xml") if results.is_dir() else bazel_reports(results):
        counts.update(verdict(case) for case in ElementTree.parse(report).iter("testcase"))
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
