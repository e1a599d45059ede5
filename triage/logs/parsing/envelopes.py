"""Extracts records from the envelope documents that log services export."""

from collections.abc import Iterator, Mapping
from typing import Any

from triage.logs.levels import get_otlp_level
from triage.logs.parsing.structured import get_record_time, is_record

MAX_DEPTH = 8

_LIST_KEYS = ("events", "logEvents", "data", "results", "entries", "logs", "hits", "items")
_OTLP_LIST_KEYS = ("resourceLogs", "scopeLogs", "logRecords")
ENVELOPE_KEYS = (*_LIST_KEYS, *_OTLP_LIST_KEYS)


def extract_records(value: Any, depth: int = 0) -> Iterator[Mapping[str, Any] | str]:
    """Yield the records in an export envelope, or `value` itself if it is not an envelope."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and depth < MAX_DEPTH:
        if value and all(isinstance(cell, dict) and "field" in cell for cell in value):  # a CloudWatch Insights row
            yield {str(cell["field"]): cell.get("value") for cell in value}
        else:
            yield from _order_oldest_first([record for item in value for record in extract_records(item, depth + 1)])
    elif isinstance(value, Mapping):
        if "resourceLogs" in value:
            yield from _extract_otlp_records(value, {}, _OTLP_LIST_KEYS)
        elif key := _find_records_key(value):
            yield from extract_records(value[key], depth + 1)
        else:
            yield value


def _order_oldest_first(records: list[Mapping[str, Any] | str]) -> list[Mapping[str, Any] | str]:
    """Reverse `records` if they are newest first, which would invert a trace that has one record per line."""
    if not records or isinstance(records[0], str) or isinstance(records[-1], str):
        return records
    first, last = get_record_time(records[0]), get_record_time(records[-1])
    return records[::-1] if first and last and first > last else records


def _find_records_key(document: Mapping[str, Any]) -> str | None:
    """Return the key of an envelope's record list, or None if `document` is a record that has such a field."""
    for key in _LIST_KEYS:
        if key in document:
            is_list = isinstance(document[key], list) or key == "hits"
            return key if is_list and not is_record(document) else None
    return None


def _extract_otlp_records(
    node: Any, inherited_fields: dict[str, Any], list_keys: tuple[str, ...]
) -> Iterator[dict[str, Any]]:
    if not isinstance(node, dict):
        return
    if not list_keys:
        level = get_otlp_level(node.get("severityNumber")) or node.get("severityText")
        record_fields = {
            "body": _decode_otlp_value(node.get("body")),
            "attributes": _decode_otlp_pairs(node.get("attributes")),
        }
        yield inherited_fields | node | record_fields | {"severity": level}
    elif isinstance(children := node.get(list_keys[0]), list):
        resource = node.get("resource")
        inherited_fields = inherited_fields | _decode_otlp_pairs(
            resource.get("attributes") if isinstance(resource, dict) else None
        )
        for child in children:
            yield from _extract_otlp_records(child, inherited_fields, list_keys[1:])


def _decode_otlp_pairs(pairs: Any) -> dict[str, Any]:
    pair_list = pairs if isinstance(pairs, list) else []
    return {str(pair.get("key")): _decode_otlp_value(pair.get("value")) for pair in pair_list if isinstance(pair, dict)}


def _decode_otlp_value(value: Any) -> Any:
    inner = next(iter(value.values()), None) if isinstance(value, dict) else value
    return _decode_otlp_pairs(inner.get("values")) if isinstance(inner, dict) else inner
