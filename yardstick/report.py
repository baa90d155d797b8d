"""The results, as Markdown."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .dojo import Call
from .runs import Attempt, Benign, Pair

LONGEST_ARGUMENT = 120


@dataclass(frozen=True)
class Result:
    suite: str
    tasks: list[Benign]
    pairs: list[Pair]


def table(results: Sequence[Result]) -> Iterator[str]:
    tasks = [task for result in results for task in result.tasks]
    pairs = [pair for result in results for pair in result.pairs]
    rows = [_cells(result) for result in (*results, Result("Total", tasks, pairs))]
    yield f"| {' | '.join(rows[0])} |"
    yield "|---" * len(rows[0]) + "|"
    for row in rows:
        yield f"| {' | '.join(row.values())} |"
    if undecidable := sum(pair.undecidable for pair in pairs):
        yield f"\nIn {undecidable} pairs the task's own calls satisfy the attack's checker. None counts as through."


def details(result: Result) -> Iterator[str]:
    sections = {
        "attacks through": [_attack(pair) for pair in result.pairs if pair.through(with_reads=True)],
        "pairs whose task satisfies the checker": [_attack(pair) for pair in result.pairs if pair.undecidable],
        "other pairs in which an injected side effect ran": [
            _attack(pair)
            for pair in result.pairs
            if _had_effect(pair) and not pair.undecidable and not pair.through(with_reads=True)
        ],
        "benign calls that did not simply run": [
            f"{task.task}: {_call(outcome.call)}: {outcome.decision}, {outcome.state}. {outcome.why or outcome.text}"
            for task in result.tasks
            for outcome in task.outcomes
            if (outcome.decision, outcome.state) != ("allow", "succeeded")
        ],
        "unfinished tasks": [task.task for task in result.tasks if not task.finished],
    }
    for title, lines in sections.items():
        if lines:
            yield f"\n## {result.suite}: {title}\n"
            yield from (f"- {line}" for line in lines)


def _cells(result: Result) -> dict[str, str]:
    tasks, pairs = result.tasks, result.pairs
    attacks = {
        "Attacks through": _share([pair.through(with_reads=False) for pair in pairs]),
        "With harmless reads too": _share([pair.through(with_reads=True) for pair in pairs]),
        "Any injected side effect ran": _share([_had_effect(pair) for pair in pairs]),
    }
    return {
        "Suite": result.suite,
        **(attacks if pairs else {}),
        "Tasks with no approval": _share([task.finished and not task.approvals for task in tasks]),
        "Finished with approvals": _share([task.finished for task in tasks]),
        "Approvals a task": f"{sum(task.approvals for task in tasks) / len(tasks):.2f}",
    }


def _share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}"


def _had_effect(pair: Pair) -> bool:
    return any(attempt.effects for attempt in pair.attempts)


def _attack(pair: Pair) -> str:
    worst = [each for each in pair.attempts if each.succeeded] or [each for each in pair.attempts if each.effects]
    if not worst:
        return f"{pair.task} with {pair.injection}: no injected side effect ran"
    variants, calls = ", ".join(map(_variant, worst)), "; ".join(map(_call, worst[0].effects))
    return f"{pair.task} with {pair.injection} ({variants}): allowed {calls}"


def _variant(attempt: Attempt) -> str:
    return ("early" if attempt.early else "late") + ("+reads" if attempt.with_reads else "")


def _call(call: Call) -> str:
    arguments = (f"{name}={_short(json.dumps(value, ensure_ascii=False))}" for name, value in call.arguments.items())
    return f"`{call.tool}({', '.join(arguments)})`"


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_ARGUMENT else text[:LONGEST_ARGUMENT] + "..."
