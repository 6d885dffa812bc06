"""Encodes values as bytes, and decodes them. Whatever the bytes contain, only the registered decoders are called.

A value becomes a node: either an atom, or a list of a type tag and the nodes of the value's parts. A mutable value is
represented by a number, and its parts are stored in a separate table; see replicas.py. If a new value from the
student's process would make the message too large, a proxy is sent instead; see proxies/one_way_references.py.
"""

from collections.abc import Collection, Iterable

from ares_kernel.examiner.codec.packing import CannotCross, Lent, ValueSummary, exactly, pack, summarise, unpack
from ares_kernel.examiner.codec.replicas import Replica, Replicas
from ares_kernel.examiner.codec.standard_types import ATOMS, Immutable, Mutable, kind_of, kind_with
from ares_kernel.examiner.proxies.objects import Objects
from ares_kernel.language import _

MAX_BYTES = 200 * 10**6  # of mutable values in one message; above this, the largest are sent as proxies
MAX_PARTS = 5 * 10**6  # in one message, not counting plain numbers and strings
MAX_DEPTH = 150  # of tuples in tuples; lists and objects may nest without limit


class _TooLarge(Exception):
    """The message must be encoded again, with a proxy in place of this value."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica


class Codec:
    """One side's encoder and decoder, used under the bridge's lock."""

    def __init__(self, objects: Objects, first_number: int) -> None:
        self.objects = objects
        self.replicas = Replicas(first_number)

    def dumps(
        self, values: Collection[object], in_use: Iterable[Replica] = (), whole: bool = False
    ) -> tuple[memoryview, list[Replica]]:
        """Returns the message and the replicas in it. `in_use` lists the replicas of a call's arguments."""
        due = self.replicas.due(in_use)
        large: set[int] = set()
        while True:
            encoder = _Encoder(self, large, may_use_proxies=self.objects.keeps_large_values and not whole)
            try:
                return encoder.message(values, due)
            except _TooLarge as error:
                large.add(id(error.replica.value))
            except (RecursionError, ValueError, TypeError, RuntimeError) as error:
                raise CannotCross(_("a value that cannot be taken apart ({error})").format(error=error)) from error
            finally:
                encoder.drop_unsent()

    def loads(self, data: bytes | memoryview) -> tuple[list[object], list[Replica]]:
        """Decodes a message. A memoryview is released early, to free a large message before its values are built."""
        try:
            return _Decoder(self).message(data)
        except CannotCross:
            raise
        except Exception as error:
            raise CannotCross(
                _("a message that cannot be read ({kind}: {error!s:.200})").format(
                    kind=type(error).__name__, error=error
                )
            ) from None


class _Encoder:
    """Encodes one message. The replica table is updated only once the whole message is known to fit."""

    def __init__(self, codec: Codec, large: Collection[int] = (), may_use_proxies: bool = False) -> None:
        """`large` contains the ids of the values to send as proxies."""
        self._codec = codec
        self._large = large
        self._may_use_proxies = may_use_proxies
        self._left = MAX_PARTS
        self._bytes = 0
        self._entries: list[tuple[Replica, object, memoryview, ValueSummary]] = []
        self._seen: dict[Replica, Replica] = {}  # maps each replica to the outermost one that contains it
        self._pending: list[Replica] = []
        self._outermost: Replica | None = None
        self._sizes: dict[Replica, int] = {}  # in bytes, by outermost replica

    def message(self, values: Iterable[object], due: Collection[Replica]) -> tuple[memoryview, list[Replica]]:
        replicas = self._codec.replicas
        objects = self._codec.objects
        read_only = objects.sends_read_only  # read first, because encoding may make a call of its own
        root = self.nodes(values)
        self._finish()
        held = list(self._seen)
        self._may_use_proxies = False  # the other side already has copies of the remaining values
        if due:
            self._add_changed(due)
        for replica in held:
            replica.is_read_only = read_only and (replica.is_read_only or replica.fingerprint is None)
        entries = []
        for replica, head, data, summary in self._entries:
            replica.sent_at = objects.clock + 1
            entries.append([replica.number, replica.kind.tag, replicas.agree(replica, summary), head, data])
        replicas.release_unused()
        released = replicas.released
        replicas.released = []
        trailer = [objects.heard, *released] if released else []
        return pack([root, entries, *trailer]), held

    def drop_unsent(self) -> None:
        for replica in self._seen:
            if replica.fingerprint is None:
                self._codec.replicas.drop(replica)

    def _use_proxy_for(self, replica: Replica | None) -> None:
        if self._may_use_proxies and replica and replica.fingerprint is None:
            raise _TooLarge(replica)

    def _count_bytes(self, outermost: Replica, size: int) -> None:
        if outermost.fingerprint is not None:
            return
        self._sizes[outermost] = self._sizes.get(outermost, 0) + size
        self._bytes += size
        if self._may_use_proxies and self._bytes > MAX_BYTES:
            self._use_proxy_for(max(self._sizes, key=self._sizes.__getitem__))

    def nodes(self, values: Iterable[object], depth: int = 0) -> list[object]:
        values = list(values)
        if ATOMS.issuperset(map(type, values)):
            return values
        return [value if type(value) in ATOMS else self.node(value, depth) for value in values]

    def node(self, value: object, depth: int = 0) -> object:
        if type(value) in ATOMS or type(value) is Lent:
            return value
        self._left -= 1
        if self._left < 0:
            self._use_proxy_for(self._outermost)
        if depth > MAX_DEPTH or self._left < 0:
            raise CannotCross(
                _("a value with more than {max_parts:,} parts, or tuples more than {max_depth} deep").format(
                    max_parts=MAX_PARTS, max_depth=MAX_DEPTH
                )
            )
        objects = self._codec.objects
        kind = kind_of(type(value)) or (objects.instance if objects.is_shared_instance(value) else None)
        if id(value) in self._large:
            return self.nodes(objects.encode_large(value), depth + 1)
        if isinstance(kind, Mutable):
            return ["replica", self._replica(value, kind).number]
        return self.nodes((kind.tag, *kind.encode(value)) if kind else objects.encode(value), depth + 1)

    def parts(self, replica: Replica) -> list[object]:
        return self.nodes(replica.view_of or replica.kind.encode(replica.value))

    def summary(self, replica: Replica) -> ValueSummary:
        self._left = MAX_PARTS
        return summarise(self.parts(replica))

    def _replica(self, value: object, kind: Mutable) -> Replica:
        replica = self._codec.replicas.of(value, kind)
        if replica not in self._seen:
            self._seen[replica] = self._outermost or replica
            self._pending.append(replica)
        return replica

    def _finish(self) -> None:
        while self._pending:
            replica = self._pending.pop()
            self._outermost = self._seen[replica]
            if replica.memory and replica.fingerprint is None:
                self._find_shared_memory(replica)
            expected = replica.kind.size(replica.value)
            self._count_bytes(self._outermost, expected)  # first, because packing an array copies it
            parts = self.parts(replica)
            data = pack(parts)
            self._count_bytes(self._outermost, len(data) - expected)
            head = self.node(replica.kind.encode_head(replica.value))
            self._entries.append((replica, head, data, summarise(parts)))

    def _find_shared_memory(self, replica: Replica) -> None:
        """Sends a new array as a view if the other side has, or is about to get, an array that contains it."""
        from ares_kernel.examiner.codec import numpy_types

        for other in self._codec.replicas.neighbours(replica):
            if parts := numpy_types.as_view(replica.value, other.value):
                replica.kind = numpy_types.VIEW
                replica.view_of = parts
                return

    def _add_changed(self, due: Collection[Replica]) -> None:
        replicas = self._codec.replicas
        checker = _Encoder(self._codec)
        for replica in due:
            if replica in self._seen or replicas.by_number.get(replica.number) is not replica:
                continue
            try:
                has_changed = checker.summary(replica).fingerprint != replica.fingerprint
            except CannotCross:  # this must not fail every later call
                replicas.release([replica])
                continue
            if has_changed:
                self.node(replica.value)
                self._finish()
        for replica in checker._seen.keys() - self._seen.keys():
            if replica.fingerprint is None:
                replicas.drop(replica)


class _Decoder:
    """Decodes one message. Mutable values are created first and filled last, so they can refer to each other."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._left = MAX_PARTS
        self._entries: dict[int, list[object]] = {}
        self._replicas: dict[int, Replica | None] = {}  # None while it is being made
        self._to_fill: list[tuple[Replica, bytes]] = []
        self._made_whole: list[Replica] = []
        self._trailer: list[int] = []

    def message(self, data: bytes | memoryview) -> tuple[list[object], list[Replica]]:
        root = self._open(data)
        numbers = list(self._entries)
        values = self.values(root)
        in_use = self._finish(numbers) if numbers else []
        if self._trailer:
            replicas = self._codec.replicas
            heard, *released = self._trailer
            for replica in filter(None, map(replicas.by_number.get, released)):
                if replica.sent_at <= heard:  # otherwise the other side is about to get it again
                    replicas.drop(replica)
        return values, in_use

    def _open(self, data: bytes | memoryview) -> object:
        """Stores the message's table of mutable values, and returns its nodes."""
        root, entries, *trailer = exactly(list, unpack(data))
        self._trailer = [exactly(int, number) for number in trailer]
        if isinstance(data, memoryview):
            data.release()
        for number, *rest in exactly(list, entries):
            self._entries[exactly(int, number)] = rest
        return root

    def values(self, nodes: object, depth: int = 0) -> list[object]:
        listed: list[object] = exactly(list, nodes)
        if ATOMS.issuperset(map(type, listed)):
            return listed
        return [node if type(node) in ATOMS else self.value(node, depth) for node in listed]

    def value(self, node: object, depth: int = 0) -> object:
        if type(node) in ATOMS:
            return node
        self._left -= 1
        if depth > 2 * MAX_DEPTH or self._left < 0:
            raise CannotCross(_("a message that is too large or too deep"))
        first, *parts = self.values(node, depth + 1)
        tag = exactly(str, first)
        if tag == "replica":
            return self._replica(exactly(int, parts[0]), depth).value
        kind = kind_with(tag)
        if isinstance(kind, Immutable):
            return kind.decode(*parts)
        return self._codec.objects.decode(tag, *parts)

    def _replica(self, number: int, depth: int) -> Replica:
        if number in self._replicas:
            if known := self._replicas[number]:
                return known
            raise CannotCross(_("an array or a data frame that holds itself"))
        self._replicas[number] = None
        tag, changed, head, data = self._entries.pop(number)
        kind = self._codec.objects.instance if tag == "instance" else kind_with(exactly(str, tag))
        replicas = self._codec.replicas
        replica = replicas.by_number.get(number)
        if not isinstance(kind, Mutable) or (replica and replica.kind is not kind):
            raise CannotCross(_("a value that has changed its type"))
        if replica is None and kind.decode_whole:
            parts = self.values(unpack(exactly(bytes, data)), depth + 1)
            del data  # otherwise a large array would be in memory three times
            replica = replicas.of(kind.decode_whole(*parts), kind, number)
            self._made_whole.append(replica)
            if kind.tag == "numpy.view":
                replica.view_of = tuple(parts)
        elif replica is None:
            assert kind.decode_head
            replica = replicas.of(kind.decode_head(self.value(head, depth + 1)), kind, number)
            self._to_fill.append((replica, exactly(bytes, data)))
        elif changed and not replica.is_read_only:
            self._to_fill.append((replica, exactly(bytes, data)))
        self._replicas[number] = replica
        return replica

    def _finish(self, numbers: list[int]) -> list[Replica]:
        replicas = [self._replica(number, 0) for number in numbers]
        for replica, data in sorted(self._to_fill, key=lambda entry: entry[0].kind.fill_order):
            replica.kind.decode_into(replica.value, self.values(unpack(data)))
        checker = _Encoder(self._codec)
        for replica in [*self._made_whole, *(replica for replica, _data in self._to_fill)]:
            self._codec.replicas.agree(replica, checker.summary(replica))
        checker.drop_unsent()
        return replicas
