"""Decodes objects from JSON and keeps them by kind and name. Like pods share a template."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from fairpack.errors import FileError, InputError
from fairpack.kubernetes import refusals, schema
from fairpack.kubernetes.custom_resources import describes_pods
from fairpack.kubernetes.kinds import CLUSTER_WIDE, GROUPS, group_of
from fairpack.kubernetes.notes import Notes
from fairpack.kubernetes.records import PodRecord, PodRecorder
from fairpack.kubernetes.schema import Source
from fairpack.kubernetes.typos import typos
from fairpack.messages.wording import visible

MAX_OBJECTS = 2_000_000
MAX_VALUES = 10_000_000  # In one piece of JSON.

# A namespace, which is empty for a kind that has none, and a name.
Key = tuple[str, str]

_MAX_NESTED_LISTS = 8
_HOLD_NO_PODS = ("CustomResourceDefinition", "ControllerRevision", "PodTemplate")
_BY_LOWER_CASE = frozenset(kind.lower() for kind in GROUPS)
_CONTAINERS = re.compile(rb'"containers"\s*:\s*\[')
_PROBLEM = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$\.?(.*)`)?", re.DOTALL)
_VALID_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?")
_DEPLOYING_HOOK = re.compile("install|upgrade")
_OFFSET = re.compile(r"\(byte ([0-9]+)\)")
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
}


class NotJsonError(Exception):
    """Nothing has been added."""

    def __init__(self, error: Exception, size: int) -> None:
        found = _OFFSET.search(str(error))
        self.offset = int(found[1]) if found else size
        problem = _OFFSET.sub("", str(error)).removeprefix("JSON is malformed: ").strip()
        self.cause = f"not valid JSON: {problem}"
        if isinstance(error, RecursionError):
            self.cause = "the JSON is nested too deeply"
        elif "truncated" in problem:
            self.cause = "the JSON is cut short"


class Entry(NamedTuple):
    """An object of any kind but Pod."""

    kind: str
    key: Key
    value: Any
    source: Source
    position: int  # Among all that were read.

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns an `InputError` into one that names this object and its file."""
        try:
            yield
        except FileError:
            raise
        except InputError as error:
            raise self.source.error(
                error.cause, subject(self.kind, self.key), error.steps
            ) from None


def subject(kind: str, key: Key) -> str:
    return visible(f"{kind} {'/'.join(filter(None, key))}".strip())


class _Header(Struct, rename="camel", gc=False):
    kind: Any = None
    api_version: Any = None
    metadata: Raw = Raw(b"null")
    items: Raw = Raw(b"")


class _Page(Struct):
    metadata: dict[str, Any]
    items: Raw = Raw(b"null")


_decode_documents = msgspec.json.Decoder(Raw).decode_lines
_decode_list = msgspec.json.Decoder(list[Raw]).decode
_decode_header = msgspec.json.Decoder(_Header).decode


@cache
def _decoder(kind: str, many: bool = False) -> msgspec.json.Decoder[Any]:
    """It is not strict, because YAML's scalars arrive as text."""
    model: Any = schema.TYPES[kind]
    return msgspec.json.Decoder(list[model] if many else model, strict=False)


def split_json(data: bytes) -> list[Raw]:
    """The values that it holds, one after another."""
    try:
        return _decode_documents(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise NotJsonError(error, len(data)) from None


class Inventory:
    """The objects that have been read. Of two with one name, the later stays.

    `is_handwritten` has each looked over for mistakes, which is too slow for a dump.
    `namespace` is for those that name none.
    """

    def __init__(self, is_handwritten: bool = False, namespace: str | None = None) -> None:
        self.is_handwritten = is_handwritten
        self._namespace = namespace or "default"
        self.pods: dict[Key, PodRecord] = {}
        self.objects: dict[str, dict[Key, Entry]] = defaultdict(dict)
        self.listed: set[str] = set()  # The kinds that were listed, even if there are none.
        self.redefined: set[str] = set()
        self.unread: set[str] = set()  # Objects of other kinds that seem to describe pods.
        self.without_namespace: set[tuple[str, str]] = set()  # Names and kinds.
        self.refused: list[FileError] = []  # What the API server would say of manifests.
        self.objects_seen = 0
        self._values_seen = 0
        self.notes = Notes()
        self._recorder = PodRecorder()
        self._last_kind = ""

    def add_page(self, kind: str, page: bytes, source: str) -> str:
        """Takes one reply to a request for a list, and returns the token for the next, or ""."""
        try:
            reply = msgspec.json.decode(page, type=_Page)
            if not _begins(reply.items, b"null"):
                self.add_items(reply.items, Source(source), kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError, NotJsonError):
            raise FileError(f"the reply is not a valid list of {kind} objects", source) from None
        self.listed.add(kind)
        return str(reply.metadata.get("continue") or "")

    def discard(self, kind: str) -> None:
        self.listed.discard(kind)
        self.objects.pop(kind, None)
        if kind == "Pod":
            self.pods.clear()

    def add_json(self, data: bytes, source: Source) -> None:
        """Takes objects and lists, one after another."""
        if max(sum(map(data.count, b",[{")), data.count(b"\n")) > MAX_VALUES:
            cause = f"there are more than the limit of {MAX_VALUES:,} values in one piece"
            raise FileError(cause, source.path)
        for document in split_json(data):
            self._add_value(document, source, "", 0)

    def add_yaml(self, value: Any, source: Source) -> None:
        """Takes a document, or an item of one, as plain data."""
        self.add_json(msgspec.json.encode(value, enc_hook=str), source)
        if self.is_handwritten and isinstance(value, dict):
            kind = value.get("kind")
            if isinstance(kind, str) and _is_read(kind, value.get("apiVersion")):
                name = subject(kind, _key_in(value.get("metadata")))
                self._refuse(refusals.of_types(value), name, source)

    def add_items(self, array: bytes | Raw, source: Source, kind: str, depth: int = 0) -> None:
        """Takes a JSON array. `kind` is that of the items that name none."""
        try:
            # Lists are long runs of one kind, and a right guess saves two passes over the text.
            if (guess := kind or self._last_kind) in schema.TYPES and (
                objects := _all_of_kind(array, guess, bool(kind))
            ):
                self._keep(guess, objects, source)
                return
            items = _decode_list(array)
        except msgspec.ValidationError:
            raise FileError("must be a list", source.path, source.line, field="items") from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise NotJsonError(error, len(array)) from None
        for item in items:
            self._add_value(item, source, kind, depth)

    def _add_value(self, text: Raw, source: Source, kind: str, depth: int) -> None:
        if depth > _MAX_NESTED_LISTS:
            raise FileError("lists are nested too deeply", source.path, source.line)
        if _begins(text, b"["):
            self.add_items(text, source, kind, depth + 1)
            return
        try:
            header = _decode_header(text)
        except (msgspec.DecodeError, UnicodeError):
            header = _Header()
        kind = header.kind or kind
        if not kind or not isinstance(kind, str):
            self._skip_kindless(header, source)
        elif kind.endswith("List") and len(header.items):
            self._count(1, source)
            if not _begins(header.items, b"null"):
                self.add_items(header.items, source, kind.removesuffix("List"), depth + 1)
        elif _is_read(kind, header.api_version):
            decoded = _decode(text, kind, header, source)
            if not self.is_handwritten:
                self._last_kind = kind
            elif not decoded.metadata.creation_timestamp:
                self._note_mistakes(text, kind, decoded, source)
                if _is_idle_hook(decoded.metadata):
                    self._count(1, source)
                    return
            self._keep(kind, [decoded], source)
        else:
            self._count(1, source)
            self._note_skipped(text, kind, header)

    def _skip_kindless(self, header: _Header, source: Source) -> None:
        if header.api_version and (key := _key_of(header))[1]:
            raise source.error("must be given, as text", subject("the object", key), "kind")
        place = f"{source.path}:{source.line}" if source.line else source.path
        self.notes.add("what has no `kind` is skipped", place, "document")
        self._count(1, source, is_object=False)

    def _note_mistakes(self, text: Raw, kind: str, decoded: Any, source: Source) -> None:
        key = decoded.metadata.namespace, decoded.metadata.name
        if key[1] and not _VALID_NAME.fullmatch(key[1]):
            self.notes.add("Kubernetes would refuse such a name", subject(kind, key), "object")
        with suppress(ValueError, RecursionError):
            plain = msgspec.json.decode(text)
            self._refuse(refusals.of_types(plain), subject(kind, key), source)
            self._refuse(refusals.of_object(kind, decoded, plain), subject(kind, key), source)
            for typo in typos(plain, schema.TYPES[kind]):
                cause = "an unknown field is skipped"
                self.notes.add(cause, f"{typo} in {subject(kind, key)}", "field")

    def _refuse(self, found: Iterable[refusals.Refusal], name: str, source: Source) -> None:
        self.refused += (source.error(cause, name, steps) for cause, steps in found)

    def _note_skipped(self, text: Raw, kind: str, header: _Header) -> None:
        name = subject(kind[:100], _key_of(header))
        if self.is_handwritten and kind not in _HOLD_NO_PODS and _seems_to_have_pods(text, header):
            self.unread.add(name)
        elif kind.lower() in _BY_LOWER_CASE and kind not in GROUPS:
            self.notes.add("a kind in the wrong case is skipped", name, "object")

    def _count(self, count: int, source: Source, is_object: bool = True) -> None:
        self.objects_seen += count * is_object
        self._values_seen += count
        if self._values_seen > MAX_OBJECTS:
            raise FileError(
                f"there are more than the limit of {MAX_OBJECTS:,} objects", source.path
            )

    def _keep(self, kind: str, objects: Sequence[Any], source: Source) -> None:
        first = self._values_seen
        self._count(len(objects), source)
        self.listed.add(kind)
        kept: dict[Key, Any] = self.pods if kind == "Pod" else self.objects[kind]
        default_namespace = "" if kind in CLUSTER_WIDE else self._namespace
        for position, each in enumerate(objects, first):
            metadata = each.metadata
            namespace = default_namespace and (metadata.namespace or default_namespace)
            key = namespace, metadata.name or _generated_name(kept, namespace, each, kind, source)
            if not metadata.namespace:
                self.without_namespace.add((key[1], kind))
            if key in kept:
                self.redefined.add(subject(kind, key))
            if kind == "Pod":
                kept[key] = self._recorder.record(each, key, source, position)
            else:
                kept[key] = Entry(kind, key, each, source, position)


def _begins(text: Raw, start: bytes) -> bool:
    return bytes(memoryview(text)[: len(start)]) == start


def _is_idle_hook(metadata: schema.Metadata) -> bool:
    """Whether Helm makes it only for a test, a rollback or a deletion."""
    hooks = metadata.annotations.helm_hook if metadata.annotations else ""
    return bool(hooks) and not _DEPLOYING_HOOK.search(hooks)


def _seems_to_have_pods(text: Raw, header: _Header) -> bool:
    if _CONTAINERS.search(memoryview(text)):
        return True
    with suppress(ValueError, RecursionError):
        return describes_pods(header.api_version, msgspec.json.decode(text))
    return False


def _is_read(kind: str, api_version: object) -> bool:
    return kind in GROUPS and (not api_version or group_of(str(api_version)) in GROUPS[kind])


def _all_of_kind(array: bytes | Raw, kind: str, is_implied: bool) -> list[Any] | None:
    try:
        objects: list[Any] = _decoder(kind, many=True).decode(array)
    except (msgspec.ValidationError, UnicodeError):
        return None
    named = (kind, "") if is_implied else (kind,)
    headers = {(each.kind, each.api_version) for each in objects}
    return objects if all(own in named and _is_read(kind, api) for own, api in headers) else None


def _generated_name(kept: dict[Key, Any], namespace: str, each: Any, kind: str, at: Source) -> str:
    prefix: str = each.metadata.generate_name
    if not prefix:
        raise at.error("must be given", f"a {kind}", "metadata.name")
    name = prefix.rstrip("-") or prefix
    return name if (namespace, name) not in kept else f"{prefix}{len(kept)}"


def _key_of(header: _Header) -> Key:
    try:
        return _key_in(msgspec.json.decode(header.metadata))
    except (ValueError, RecursionError):
        return "", ""


def _key_in(metadata: Any) -> Key:
    if not isinstance(metadata, dict):
        return "", ""
    namespace, name = (metadata.get(part) for part in ("namespace", "name"))
    return (
        namespace[:63] if isinstance(namespace, str) else "",
        name[:253] if isinstance(name, str) else "",
    )


def _decode(text: Raw, kind: str, header: _Header, source: Source) -> Any:
    try:
        try:
            return _decoder(kind).decode(text)
        except msgspec.ValidationError:
            plain = _without_nulls(msgspec.json.decode(text))
            return msgspec.convert(plain, schema.TYPES[kind], strict=False)
    except msgspec.DecodeError as error:
        cause, field = _reworded(str(error))
    except RecursionError:
        cause, field = "it is nested too deeply", ""
    except UnicodeError:
        cause, field = "the text is not valid UTF-8", ""
    raise source.error(cause, subject(kind, _key_of(header)), field) from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value


def _reworded(message: str) -> tuple[str, str]:
    """The cause and the field of one of msgspec's errors."""
    found = _PROBLEM.fullmatch(message)
    assert found
    cause, field = found[1].replace(" | null", ""), (found[2] or "").removesuffix("[...]")
    if missing := re.fullmatch("Object missing required field `(.*)`", cause):
        return "must be given", f"{field}.{missing[1]}".lstrip(".")
    if cause.endswith("of length >= 1"):
        return "must not be empty", field
    cause = cause.replace("Expected", "must be").replace(", got", ", not")
    cause = cause.replace("Invalid enum value", "cannot be")
    words = re.sub(
        "`(.*?)`", lambda m: " or ".join(_TYPE_WORDS.get(t, t) for t in m[1].split(" | ")), cause
    )
    return visible(words[:200]), field
