"""The results as Markdown tables."""

import os
import platform
from collections import Counter
from importlib.metadata import version
from statistics import median

from benchmarks.campaign.contenders import CONTENDERS, OURS
from benchmarks.campaign.faults import BREACHES, Fault
from benchmarks.campaign.scoring import score

_MARKS = {"duplicated": "D", "undone": "U", "wrong": "W", "handed_off": "P"}


def render(trials):
    parts = [_totals(trials)]
    for keys in (False, True):
        title = f"By fault, against the provider {'with' if keys else 'without'} keys:"
        parts += [title, _by_fault([trial for trial in trials if trial.keys is keys])]
    return "\n\n".join([*parts, _circumstances(trials)])


def _totals(trials):
    rows = []
    for trial in sorted(trials, key=lambda trial: trial.keys):
        kept = [score(r) for r in trial.results if r.order.fault not in BREACHES]
        broken = [score(r) for r in trial.results if r.order.fault in BREACHES]
        name = "yes" if trial.keys else "no", CONTENDERS[trial.contender].title
        counts = (sum(getattr(one, column) for one in kept) for column in _MARKS)
        duplicated = [one for one in broken if one.duplicated]
        noticed = sum(one.handed_off for one in duplicated)
        rows.append([*name, len(kept), *counts, len(broken), len(duplicated), noticed])
    head = ["Keys", "Contender", "Contract kept", "D", "U", "W", "P"]
    return _table([*head, "Contract broken", "D", "D that reached a person"], rows)


def _by_fault(trials):
    rows = []
    for fault in Fault:
        cells = [[score(r) for r in t.results if r.order.fault is fault] for t in trials]
        if any(cells):
            rows.append([f"{fault}{' †' if fault in BREACHES else ''}", *map(_cell, cells)])
    return _table(["Fault", *(CONTENDERS[trial.contender].title for trial in trials)], rows)


def _cell(scores):
    counts = {mark: sum(getattr(one, name) for one in scores) for name, mark in _MARKS.items()}
    words = [f"{mark}{count}" for mark, count in counts.items() if count] or ["✓"]
    if times := [one.seconds for one in scores if one.seconds is not None]:
        words.append(f"({median(times):.2f})")
    return " ".join(words)


def _table(head, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _circumstances(trials):
    """With the errors by class, so that a peer that was set up badly does not go unnoticed."""
    packages = sorted({CONTENDERS[trial.contender].package for trial in trials} - {None})
    lines = [
        ", ".join(
            [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
        ),
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    ]
    for name, contender in CONTENDERS.items():
        if own := [trial for trial in trials if trial.contender == name]:
            results = [result for trial in own for result in trial.results]
            errors = Counter(r.answer["error"] for r in results if r.answer and r.answer["error"])
            kills = sum(trial.kills for trial in own)
            raised = "" if name == OURS else f", raised {dict(errors)}"
            lines.append(f"{contender.title}: {len(results):,} operations, {kills} kills{raised}")
    return "\n".join(lines)
