"""Keeps the plans of a model, and bounds their memory if each request names other features."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

from tbe._contexts import Contexts
from tbe._errors import Error
from tbe._plan import Plan

MAX_PLANS = 256


class PlanCache:
    """The latest `MAX_PLANS` plans, and all pinned ones. Threads may use it at once."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, Plan] = {}
        self._contexts: set[Contexts] = set()  # also of the evicted plans that are still in use
        self._past_bad_ids = 0
        self._past_faults: list[Error] = []

    def add(self, key: Hashable, plan: Plan) -> Plan:
        """Returns the plan of `key`, which is another thread's if that thread was first."""
        if (first := self.by_key.setdefault(key, plan)) is not plan:
            return first
        self._contexts.add(plan.contexts)
        if len(self.by_key) > MAX_PLANS:
            self._evict()
        return plan

    def bad_id_count(self) -> int:
        return self._past_bad_ids + sum(each.bad_id_count() for each in self._contexts.copy())

    def collect_faults(self) -> list[Error]:
        faults = [fault for each in self._contexts.copy() for fault in each.collect_faults()]
        past, self._past_faults = self._past_faults, []
        return past + faults

    def _evict(self) -> None:
        unpinned = [key for key, plan in self.by_key.copy().items() if not plan.is_pinned]
        for key in unpinned[:-MAX_PLANS]:
            if (plan := self.by_key.pop(key, None)) is not None:
                weakref.finalize(plan, self._retire, plan.contexts).atexit = False  # type: ignore[misc]

    def _retire(self, contexts: Contexts) -> None:
        """Takes over the results of an evicted plan, once the last lookup in it has returned."""
        faults, bad_ids = contexts.collect_faults(), contexts.bad_id_count()
        self._past_faults += faults
        self._past_bad_ids += bad_ids
        self._contexts.discard(contexts)
