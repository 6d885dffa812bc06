"""Keeps mutable values in sync. Once sent, such a value has a replica on each side, under the same number.

Each message carries the replicas that have changed, and the receiver updates its own in place. So `f(xs) is xs` is
true, and an object that keeps a reference to `xs` sees later changes. A replica lasts until one side no longer refers
to its value, also from one cell to the next.

Python cannot report that a list was changed, so every message has to fingerprint every replica. That takes too long
when a test makes thousands of calls while a large value is shared. Past a budget, some replicas are therefore checked
less often, so the other side can see an outdated value.
"""

import itertools
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ares_kernel.examiner.codec.packing import ValueSummary
from ares_kernel.examiner.codec.standard_types import Mutable, Parts

# A cost is roughly the nanoseconds that one check takes. It is computed, so that load never changes a result.
BUDGET = 10**9  # for one test
_ALLOWANCE = 2 * 10**5  # added to the budget by each message
_COST_OF_REPLICA = 5000
_COST_OF_TABLE = 10**5
_COST_OF_PACKED_BYTE = 10
_MAX_NEIGHBOURS = 1000  # arrays in the same memory that a new array is compared with


@dataclass(eq=False, slots=True)
class Replica:
    """This side's copy of a mutable value that both sides have."""

    number: int
    value: object
    kind: Mutable
    fingerprint: int | None = None  # of the parts at the last synchronisation; None until the value is first sent
    cost: int = 0
    sent_at: int = 0  # the number of the local message that last sent it
    memory: int | None = None  # for an array, the identity of the object that owns its memory
    view_of: Parts | None = None  # for a view, the array that it lies in, and where
    is_read_only: bool = False  # the other side's changes to it are ignored


def _references(replica: Replica) -> int:
    return sys.getrefcount(replica.value)


_REFERENCES_WHEN_UNUSED = _references(Replica(0, [], Mutable("", list, print)))


class Replicas:
    """One side's table of replicas. It is used under the bridge's lock."""

    def __init__(self, first_number: int) -> None:
        """One side uses odd numbers, and the other side even numbers."""
        self.by_number: dict[int, Replica] = {}  # oldest first
        self.released: list[int] = []  # numbers of dropped replicas, to be reported to the other side
        self._by_identity: dict[int, Replica] = {}
        self._by_memory: dict[int, dict[Replica, None]] = {}
        self._numbers = itertools.count(first_number, 2)
        self._cost = 0
        self._lasting_cost = 0  # of the replicas that outlived the last complete check
        self._budget = BUDGET
        self._is_complete_check = False

    def of(self, value: object, kind: Mutable, number: int | None = None) -> Replica:
        """Returns the value's replica, creating it if necessary."""
        replica = self._by_identity.get(id(value))
        if replica is None:
            replica = Replica(next(self._numbers) if number is None else number, value, kind)
            self.by_number[replica.number] = self._by_identity[id(value)] = replica
            if kind.memory_owner:
                replica.memory = id(kind.memory_owner(value))
                self._by_memory.setdefault(replica.memory, {})[replica] = None
        return replica

    def neighbours(self, replica: Replica) -> list[Replica]:
        """Returns the other arrays that use the same memory."""
        group = self._by_memory.get(replica.memory or 0, {})
        return [each for each in itertools.islice(group, _MAX_NEIGHBOURS) if each is not replica and not each.view_of]

    def agree(self, replica: Replica, parts: ValueSummary) -> bool:
        """Records the parts that both sides now have. Returns whether they have changed."""
        has_changed = replica.fingerprint != parts.fingerprint
        cost = _COST_OF_REPLICA + parts.raw_bytes + _COST_OF_PACKED_BYTE * parts.packed_bytes
        if replica.kind.decode_whole and not replica.kind.memory_owner:
            cost += _COST_OF_TABLE
        self._cost += cost - replica.cost
        replica.cost = cost
        replica.fingerprint = parts.fingerprint
        return has_changed

    def check_all_next(self) -> None:
        """Renews the budget, at the start and at the end of a test."""
        self._budget = BUDGET + self._cost

    def due(self, in_use: Iterable[Replica]) -> list[Replica]:
        """Returns the replicas that the next message must check for changes."""
        self._budget += _ALLOWANCE
        lasting = min(self._lasting_cost, self._cost)
        # A table that has doubled probably holds values that are no longer used.
        self._is_complete_check = lasting <= self._budget or self._cost > 2 * lasting
        if self._is_complete_check:
            self._budget = max(0, self._budget - lasting)
            return list(self.by_number.values())
        newest = itertools.islice(reversed(self.by_number.values()), _ALLOWANCE // _COST_OF_REPLICA)
        return [*in_use, *(replica for replica in newest if replica.cost < _ALLOWANCE // 10)]

    def release_unused(self) -> None:
        """After a complete check, drops the replicas that only this table refers to."""
        if not self._is_complete_check:
            return
        count = None
        while count != len(self.by_number):  # dropping a list can free its items
            count = len(self.by_number)
            for replica in list(self.by_number.values()):
                # An array can still change through another array that shares its memory.
                can_change_unseen = replica.memory not in (None, id(replica.value)) and not replica.view_of
                if _references(replica) <= _REFERENCES_WHEN_UNUSED and not can_change_unseen:
                    self.release([replica])
        self._lasting_cost = self._cost

    def release(self, replicas: Collection[Replica]) -> None:
        """Drops replicas. The next message reports them to the other side."""
        for replica in list(replicas):
            self.released.append(replica.number)
            self.drop(replica)

    def start_over(self) -> None:
        """Releases all replicas. After a lost or interrupted message, the two sides may disagree on any value."""
        self.release(self.by_number.values())

    def drop(self, replica: Replica) -> None:
        if self.by_number.pop(replica.number, None):
            self._by_identity.pop(id(replica.value), None)
            group = self._by_memory.get(replica.memory or 0, {})
            group.pop(replica, None)
            if not group:
                self._by_memory.pop(replica.memory or 0, None)
            self._cost -= replica.cost
            replica.value = replica.view_of = None
