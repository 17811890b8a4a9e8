"""Says whether each exported script showed the fault that its case file claims: check_claims.py FOLDER CASE.json...

FOLDER holds NAME.log and NAME.status for each NAME.json. A script also exits 1 if it cannot start, so its status alone
proves nothing. The `note` of an `error` or a `crash` is a regular expression for the text of that failure.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

EVIDENCE = {
    "mismatch": "WRONG: rank .*",
    "corruption": "WRONG: rank .*",
    "accepted": "WRONG: got no error.*",
    "hang": r"Timeout \(.*",
}


def evidence_for(case: dict[str, Any], status: int, log: str) -> str | None:
    """The text in the log that shows the claimed fault."""
    pattern = EVIDENCE.get(case["verdict"]) or case.get("note")
    found = re.search(pattern, log) if pattern and status == 1 else None
    return found[0] if found else None


def main(folder: Path, files: list[Path]) -> int:
    missing = 0
    for file in files:
        case = json.loads(file.read_text())
        status = int((folder / f"{file.stem}.status").read_text())
        log = (folder / f"{file.stem}.log").read_text(errors="replace")
        if evidence := evidence_for(case, status, log):
            print(f"shown      {file.stem}: {evidence}"[:200])
        else:
            last_line = log.strip().rpartition("\n")[2]
            print(f"NOT SHOWN  {file.stem}: it claims {case['verdict']}, and exits {status} after: {last_line}")
            missing += 1
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]))
