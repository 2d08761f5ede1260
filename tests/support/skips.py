"""Prints what the tests skipped, as one line for each reason: skips.py CTEST_LOG PYTEST_XML."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ctest_log, pytest_xml = map(Path, sys.argv[1:])
lines = ctest_log.read_text(errors="replace").splitlines()
reasons = Counter(line.removeprefix("SKIPPED").lstrip(": ") for line in lines if line.startswith("SKIPPED"))
for skip in ElementTree.parse(pytest_xml).iter("skipped"):
    if skip.get("type") != "pytest.xfail":
        reasons[skip.get("message", "").removeprefix("kiln: ")] += 1

print("Skipped:" if reasons else "Nothing was skipped.")
for reason, count in reasons.most_common():
    print(f"{count:6}  {reason}")
