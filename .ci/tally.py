"""Sums the reports of `./dev test`, and exits 1 if a test failed or a suite ran none."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]


def cargo(reports: Iterable[Path]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for report in reports:
        text = report.read_text(errors="replace")
        for passed, failed, ignored in re.findall(r"test result: \S+ (\d+) passed; (\d+) failed; (\d+) ignored", text):
            counts.update(passed=int(passed), failed=int(failed), skipped=int(ignored))
        # A test binary that dies prints no result line.
        counts["failed"] += len(re.findall(r"process didn't exit successfully: .*\(signal", text))
    return counts


def junit(reports: Iterable[Path]) -> Counter[str]:
    def outcome(case: ElementTree.Element) -> str:
        children = {child.tag for child in case}
        return "failed" if children & {"failure", "error"} else "skipped" if "skipped" in children else "passed"

    return Counter(outcome(case) for report in reports for case in ElementTree.parse(report).iter("testcase"))


def main() -> int:
    suites = {
        "Rust": cargo(ROOT.glob("build/reports/cargo-test.txt")),
        "JVM": junit(ROOT.glob("**/build/test-results/**/TEST-*.xml")),
        "End to end": junit(ROOT.glob("build/reports/pytest.xml")),
    }
    silent = [name for name, counts in suites.items() if not counts["passed"] + counts["failed"]]
    for name, counts in suites.items():
        print(f"{name}: " + ("no test ran" if name in silent else ", ".join(f"{k} {n}" for k, n in counts.items())))
    total = sum(suites.values(), Counter[str]())
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return int(bool(silent or total["failed"]))


if __name__ == "__main__":
    sys.exit(main())
