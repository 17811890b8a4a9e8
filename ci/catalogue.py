"""Writes the tables of docs/findings.md, and the counts there and in the README, from properties/causes.json.

With --check it writes nothing, and exits 1 if a page is out of date.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
HEADING = "| fault | trigger | got; expected | cause | upstream | to avoid it |\n|---|---|---|---|---|---|\n"


def row_for(cause: dict[str, Any]) -> str:
    title = cause["title"]
    if cause["cases"]:
        title = f"[{title}](../properties/findings/{cause['cases'][0]}.json)"
    if cause["kind"] == "stated limit":
        title += " (**stated limit**)"
    upstream = cause["upstream"] + (f". Fixed in {cause['fixed']}" if "fixed" in cause else "")
    cells = [title, cause["trigger"], cause["got_and_expected"], cause["why"], upstream, cause["workaround"]]
    return f"| {' | '.join(cells)} |\n"


def updated(page: str, sections: list[dict[str, Any]]) -> str:
    """A table follows a comment that holds its section's name."""
    tables = {section["name"]: HEADING + "".join(map(row_for, section["causes"])) for section in sections}
    page = re.sub(r"(<!-- (\S+) -->\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page)
    kinds = [cause["kind"] for section in sections for cause in section["causes"]]
    counts = f"{kinds.count('defect')} defects and {kinds.count('stated limit')} stated limits"
    return re.sub(r"\d+ defects and \d+ stated limits", counts, page)


def main(only_checks: bool) -> int:
    sections = json.loads((ROOT / "properties/causes.json").read_text(encoding="utf-8"))["sections"]
    for path in (ROOT / "docs/findings.md", ROOT / "README.md"):
        page = path.read_text(encoding="utf-8")
        if not only_checks:
            path.write_text(updated(page, sections), encoding="utf-8")
        elif page != updated(page, sections):
            print(f"{path.relative_to(ROOT)} is out of date; run python3 ci/catalogue.py")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(only_checks="--check" in sys.argv[1:]))
