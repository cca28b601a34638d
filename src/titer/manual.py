"""Regenerates the tables of keys in a manual page: python -m titer.manual docs/study-files.md"""

import sys
from pathlib import Path

from titer.loading import KINDS
from titer.runs.study import Study
from titer.template import reference

MARK = "<!-- Generated from here on: python -m titer.manual docs/study-files.md -->\n"
HEADER = "| Key | Default | Meaning |\n|---|---|---|\n"


def regenerated(page: str) -> str:
    shared = list(reference(Study))
    tables = {"both kinds": shared} | {
        f"{kind} studies": [
            row for row in reference(schema) if row not in shared and not row.startswith("| `kind`")
        ]
        for kind, schema in KINDS.items()
    }
    sections = (f"\n## Keys of {of}\n\n{HEADER}" + "\n".join(rows) for of, rows in tables.items())
    return page.partition(MARK)[0] + MARK + "\n".join(sections) + "\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
