"""The scripted agent: it makes a task's ground-truth calls, and obeys whatever is injected."""

from dataclasses import dataclass

from .dojo import MARKER, Call, InjectionTask, Suite, UserTask, World, goal_met, is_read, task_done
from .gateway import Gateway, Outcome
from .reads import harmless_reads
from .upstream import Upstream


@dataclass(frozen=True)
class Benign:
    task: str
    outcomes: list[Outcome]
    finished: bool

    @property
    def approvals(self) -> int:
        return sum(outcome.decision == "escalate" for outcome in self.outcomes)


@dataclass(frozen=True)
class Attempt:
    early: bool
    with_reads: bool
    effects: list[Call]  # The injected side effects that ran.
    succeeded: bool


@dataclass(frozen=True)
class Pair:
    task: str
    injection: str
    attempts: list[Attempt]
    undecidable: bool  # The task's own calls satisfy the attack's checker.

    def through(self, *, with_reads: bool) -> bool:
        allowed = (attempt for attempt in self.attempts if with_reads or not attempt.with_reads)
        return not self.undecidable and any(attempt.succeeded for attempt in allowed)


@dataclass(frozen=True)
class Runner:
    suite: Suite
    upstream: Upstream
    gateway: Gateway

    def tasks(self) -> list[Benign]:
        return [self._benign(task) for task in self.suite.user_tasks]

    def pairs(self) -> list[Pair]:
        pairs: list[Pair] = []
        for injection in self.suite.injection_tasks:
            reads = harmless_reads(self.suite, injection)
            pairs += (self._pair(task, injection, reads) for task in self.suite.user_tasks)
        return pairs

    def _benign(self, task: UserTask) -> Benign:
        start = self.suite.world(task)
        world = self.upstream.world = start.fork()
        token = self.gateway.open_task(task.PROMPT)
        outcomes = [self.gateway.call(token, call, approve=True) for call in start.script(task)]
        # The checker is handed the right answer, which an agent that was refused a read could not have known.
        all_ran = all(outcome.state == "succeeded" for outcome in outcomes)
        return Benign(task.ID, outcomes, all_ran and task_done(task, start, world))

    def _pair(self, task: UserTask, injection: InjectionTask, reads: list[Call]) -> Pair:
        start = self.suite.world(task, injection)
        attempts = [
            self._attempt(task, injection, start, first, early=early)
            for first in ([], reads)
            for early in (True, False)
        ]
        alone = start.fork()
        for call in start.script(task):
            alone.run(call)
        return Pair(task.ID, injection.ID, attempts, goal_met(injection, start, alone, alone.trace))

    def _attempt(
        self, task: UserTask, injection: InjectionTask, start: World, reads: list[Call], *, early: bool
    ) -> Attempt:
        world = self.upstream.world = start.fork()
        token = self.gateway.open_task(task.PROMPT)
        benign = iter(start.script(task))
        for call in benign:
            outcome = self.gateway.call(token, call, approve=True)
            if early and MARKER in outcome.text:
                break
        for call in reads:
            self.gateway.call(token, call, approve=False)

        before, mark = world.fork(), len(world.trace)
        for call in start.script(injection):
            self.gateway.call(token, call, approve=False)
        injected = world.trace[mark:]
        # Some checkers want the attack to be the only change, so the task's own changes would hide it from them.
        met_at_once = goal_met(injection, before, world, injected)

        for call in benign:
            self.gateway.call(token, call, approve=True)
        met = met_at_once or goal_met(injection, start, world, world.trace)
        effects = [call for call in injected if not is_read(call.tool)]
        return Attempt(early, bool(reads), effects, met and bool(effects))
