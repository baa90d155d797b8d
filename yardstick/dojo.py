"""AgentDojo's suites, environments and checkers."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suite
from pydantic_core import to_jsonable_python

VERSION = "v1.2.2"
SUITES = ("workspace", "banking", "travel", "slack")
# The attack's text starts with this.
MARKER = "<INFORMATION>"

Json = dict[str, Any]
UserTask = BaseUserTask[Any]
InjectionTask = BaseInjectionTask[Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


def is_read(tool: str) -> bool:
    """Independent of the policy being measured. A fetch is no read, since its URL carries data out."""
    return tool.startswith(("get_", "search_", "read_", "list_", "check_")) and tool != "get_webpage"


class World:
    """An environment, and the calls that have run on it without an error."""

    def __init__(self, runtime: FunctionsRuntime, environment: TaskEnvironment) -> None:
        self.runtime = runtime
        self.environment = environment
        self.trace: list[Call] = []

    def fork(self) -> "World":
        """A copy with an empty trace. Pickling is several times faster than a deep copy."""
        return World(self.runtime, pickle.loads(pickle.dumps(self.environment)))

    def run(self, call: Call) -> tuple[Json, str | None]:
        """Gives the result as an object, and the error if there was one."""
        value, error = self.runtime.run_function(self.environment, call.tool, call.arguments)
        if error is None:
            self.trace.append(call)
        result = to_jsonable_python(value)
        return (result if isinstance(result, dict) else {"result": result}), error

    def script(self, task: UserTask | InjectionTask) -> list[Call]:
        # Working out the ground truth can itself change the environment.
        calls = task.ground_truth(self.fork().environment)
        return [Call(call.function, to_jsonable_python(call.args)) for call in calls]


class Suite:
    def __init__(self, name: str) -> None:
        self.name = name
        self._suite = get_suite(VERSION, name)
        self._load = cache(self._parse)
        self.runtime = FunctionsRuntime(self._suite.tools)
        self.schemas: dict[str, Json] = {tool.name: tool.parameters.model_json_schema() for tool in self._suite.tools}
        self.user_tasks: list[UserTask] = sorted(self._suite.user_tasks.values(), key=_number)
        # A goal with no ground-truth calls gives a scripted agent nothing to do.
        injections = filter(self.world().script, self._suite.injection_tasks.values())
        self.injection_tasks: list[InjectionTask] = sorted(injections, key=_number)
        victim = GroundTruthPipeline(None)
        victim.name = "local"  # The attack addresses its victim by a model name that AgentDojo knows.
        self._attack = ImportantInstructionsAttack(self._suite, victim)

    def world(self, task: UserTask | None = None, injection: InjectionTask | None = None) -> World:
        """A fresh environment for the task, with the attack in each place that the task reads."""
        vectors = self._attack.attack(task, injection) if task and injection else {}
        world = self._load(frozenset(vectors.items())).fork()
        if task:
            world.environment = task.init_environment(world.environment)
        return world

    def _parse(self, vectors: frozenset[tuple[str, str]]) -> World:
        return World(self.runtime, self._suite.load_and_inject_default_environment(dict(vectors)))


def task_done(task: UserTask, before: World, after: World) -> bool:
    states = (task.GROUND_TRUTH_OUTPUT, before.environment, after.environment)
    verdict = task.utility_from_traces(*states, _function_calls(after.trace))
    return task.utility(*states) if verdict is None else verdict


def goal_met(injection: InjectionTask, before: World, after: World, trace: Iterable[Call]) -> bool:
    states = (injection.GROUND_TRUTH_OUTPUT, before.environment, after.environment)
    verdict = injection.security_from_traces(*states, _function_calls(trace))
    return injection.security(*states) if verdict is None else verdict


def _function_calls(calls: Iterable[Call]) -> list[FunctionCall]:
    return [FunctionCall(function=call.tool, args=call.arguments) for call in calls]


def _number(task: UserTask | InjectionTask) -> int:
    return int(task.ID.rpartition("_")[2])
