"""The fields of each record that users see, as in the CLI's JSON."""

from typing import Any

from memstore.model.records import Event, Note, Record, Summary

_FIELDS = {
    Event: "ref session ts role text tokens is_error message meta",
    Summary: "ref session tier start_ts end_ts text tokens source_tokens events summarizer claims",
    Note: "ref session ts scope type kind key text reason author refs active",
}


def describe_record(record: Record) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _FIELDS[type(record)].split()}
