"""Entered by the stridecheck program, with its settings as JSON."""

import json
import sys
from pathlib import Path

# Run as a folder, so that it needs no PYTHONPATH. Its modules must not shadow the subject's.
sys.path[0] = str(Path(__file__).resolve().parents[2])


def main() -> None:
    if sys.argv[1] == "export":
        from stridecheck.worker.export.script import script_for

        sys.stdout.write(script_for(json.load(sys.stdin)))
    else:
        from stridecheck.worker.parent import serve

        serve(json.loads(sys.argv[2]))


if __name__ == "__main__":
    main()
