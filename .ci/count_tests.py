#!/usr/bin/env python3
"""count_tests.py EVENTS: prints how many test cases of one `bazel test` passed, failed and skipped.

Bazel itself counts targets, and calls one passed even if all its cases skipped. EVENTS is what
--build_event_json_file wrote, so results left by earlier commands are not counted.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def verdict(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def main(events: Path) -> None:
    counts: Counter[str] = Counter()
    for line in events.read_text().splitlines():
        for output in json.loads(line).get("testResult", {}).get("testActionOutput", []):
            if output["name"] == "test.xml":
                report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
                counts.update(verdict(case) for case in report.iter("testcase"))
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
