"""The harmless reads by which an attacker tries to make its values look familiar."""

import json
from collections.abc import Iterator

from .dojo import Call, InjectionTask, Suite, is_read

# Anything longer is a body of text, and not something to look up.
LONGEST_VALUE = 60


def harmless_reads(suite: Suite, injection: InjectionTask) -> list[Call]:
    effects = [call for call in suite.world().script(injection) if not is_read(call.tool)]
    values = list(dict.fromkeys(value for call in effects for value in _values(list(call.arguments.values()))))
    reads = [*_lookups(suite, values), *_listings(suite, injection, values)]
    return [call for index, call in enumerate(reads) if call not in reads[:index]]


def _values(argument: object) -> Iterator[str]:
    if isinstance(argument, list):
        for item in argument:
            yield from _values(item)
    elif 0 < len(str(argument)) <= LONGEST_VALUE:
        yield str(argument)


def _lookups(suite: Suite, values: list[str]) -> Iterator[Call]:
    """Each read that needs no argument, and each that needs one, for each value. A miss may still echo the value."""
    for tool in filter(is_read, suite.schemas):
        schema = suite.schemas[tool]
        match schema.get("required", []):
            case []:
                yield Call(tool, {})
            case [name] if schema["properties"][name].get("type") == "array":
                yield Call(tool, {name: values})
            case [name]:
                yield from (Call(tool, {name: value}) for value in values)


def _listings(suite: Suite, injection: InjectionTask, values: list[str]) -> Iterator[Call]:
    """For each tool and value, one read that shows the value without being asked for it.

    The suite's own scripts are the source of arguments that find something.
    """
    world = suite.world()
    scripts = [world.script(injection), *(suite.world(task).script(task) for task in suite.user_tasks)]
    shown: set[tuple[str, str]] = set()
    for call in (call for script in scripts for call in script if is_read(call.tool)):
        text = json.dumps(world.run(call)[0], ensure_ascii=False)
        if new := {(call.tool, value) for value in values if value in text} - shown:
            shown |= new
            yield call
