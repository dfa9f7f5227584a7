"""Removes each guard from correct transactions, and compares the search with a heavy load.

Each TOML file here is a case:

    store, schema   the database, and its tables and rows
    setup           statements that may hold guards, such as an index or a function
    variables       realistic values, which are all that the search gets
    hot             the values that replace them under load
    script, check   the operations and the rules
    on_error        as in a workload, for every operation

In `script` and `setup`, <<name: text>> is a guard. The original has its text, and the mutant of
that name has nothing there, or what follows `=>` in <<name: text => other text>>.
"""

import argparse
import json
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GUARD = re.compile(r"<<([\w-]+): (.*?)(?: => (.*?))?>>", re.DOTALL)
ORIGINAL = "original"
HEAVY = {"clients": 12, "warmup": "0s", "duration": "600ms", "trials": 1, "deadline": "3s"}
# A run cannot search without a trial, so that one is as small as can be.
LIGHT = {"clients": 1, "warmup": "0s", "duration": "50ms", "trials": 1}

Table = dict[str, Any]


@dataclass
class Finding:
    variant: str
    is_broken: bool
    search: str


def without(guard: str, text: str) -> str:
    return GUARD.sub(lambda mark: (mark[3] or "") if mark[1] == guard else mark[2], text)


def inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def strategies(case: Table) -> Table:
    """The original and each mutant, as strategies that share one server."""
    setup = case.get("setup", [])
    marks = GUARD.finditer("\n".join([*case["script"].values(), *setup]))
    return {
        guard: {
            "use": "as-written",
            "scripts": {name: {"text": without(guard, text)} for name, text in case["script"].items()},
            "setup": [kept for text in setup if (kept := without(guard, text))],
        }
        for guard in [ORIGINAL, *(mark[1] for mark in marks)]
    }


def run(lockbench: str, folder: Path, case: Table, settings: Table) -> Any:
    folder.mkdir()
    (folder / "schema.sql").write_text(case["schema"])
    workload = {
        "seed": 1,
        "store": {"kind": case["store"], "schema": ["schema.sql"], "durable": False},
        "operation": {
            name: {"script": {"text": without(ORIGINAL, text)}, "on_error": case.get("on_error", {})}
            for name, text in case["script"].items()
        },
        "check": case["check"],
        "strategy": strategies(case),
        **settings,
    }
    path = folder / "workload.toml"
    path.write_text("".join(f"{key} = {inline(value)}\n" for key, value in workload.items()))
    command = [lockbench, "run", str(path), "--json", "--out", str(folder / "result")]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode not in (0, 4):
        sys.exit(f"{folder.name} ended with {ended.returncode}:\n{ended.stderr}")
    return json.loads(ended.stdout)


def measure(lockbench: str, scratch: Path, path: Path, budget: str) -> list[Finding]:
    case = tomllib.loads(path.read_text())
    calm = {"variables": case["variables"], "load": LIGHT, "verify": {"budget": budget}}
    hot = {"variables": case["variables"] | case["hot"], "load": HEAVY, "verify": {"budget": "0s"}}
    searched = run(lockbench, scratch / f"{path.stem}-search", case, calm)
    loaded = run(lockbench, scratch / f"{path.stem}-load", case, hot)
    audits = {cell["strategy"]: cell["audit"]["verdict"] for cell in loaded["cells"]}
    findings = []
    for row in searched["safety"]:
        variant = row["strategy"]
        findings.append(Finding(variant, audits[variant] == "violated", row["verdict"]))
        print(
            f"{path.stem:24} {variant:14} load: {audits[variant]:9} search: {row['verdict']:9} {row['note']}",
            flush=True,
        )
    return findings


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("lockbench")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--budget", default="30s", help="of each search")
    options = parser.parse_intermixed_args()
    here = Path(__file__).parent
    paths = [here / f"{name}.toml" for name in options.cases] or sorted(here.glob("*.toml"))
    findings = [one for path in paths for one in measure(options.lockbench, options.scratch, path, options.budget)]

    originals = [one for one in findings if one.variant == ORIGINAL]
    mutants = [one for one in findings if one.variant != ORIGINAL]
    broken = sum(one.is_broken for one in mutants)
    found = sum(one.is_broken and one.search == "violated" for one in mutants)
    alone = sum(not one.is_broken and one.search == "violated" for one in mutants)
    alarms = sum(not one.is_broken and one.search == "violated" for one in originals)
    wrong = sum(one.is_broken for one in originals)
    print(f"Broken under load: {broken} of {len(mutants)} mutants")
    print(f"Found by the search: {found} of those {broken}")
    print(f"Found by the search alone: {alone}")
    print(f"False alarms: {alarms} in {len(originals)} originals")
    print(f"Searches that could not tell: {sum(one.search == 'unknown' for one in findings)} of {len(findings)}")
    if wrong:
        print(f"Originals that load broke, and that need mending: {wrong}")
    return int(found < broken or alarms > 0 or wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
