"""LiteLLM's StandardLoggingPayload."""

from typing import Any

from hitproof.analyzer.ingest.documents import Document, unquote, without
from hitproof.analyzer.ingest.formats.answers import chat_response
from hitproof.analyzer.ingest.formats.envelopes import (
    NOT_A_MODEL_CALL,
    Envelope,
    Identity,
    identities_in,
)
from hitproof.analyzer.ingest.formats.fields import milliseconds_between

_CHAT_CALLS = ("completion", "responses", "anthropic_messages", "generate_content")
_GROUPS = ("user_api_key_project_id", "user_api_key_team_id", "user_api_key_org_id")


def matches(entry: Document) -> bool:
    return "call_type" in entry and "startTime" in entry


def read(entry: Document) -> Envelope | str:
    if not entry["call_type"].removesuffix("_stream").endswith(_CHAT_CALLS):
        return NOT_A_MODEL_CALL
    metadata = unquote(entry.get("metadata")) or {}
    response = unquote(entry.get("response")) or {}
    if isinstance(response, str):
        response = chat_response({"content": response}, None)
    guardrail = (entry.get("status_fields") or {}).get("guardrail_status")
    record = {
        "id": entry.get("litellm_call_id") or entry.get("id"),
        "time": entry["startTime"],
        "route": entry.get("model_group"),
        "tenant": metadata.get("user_api_key_team_id") or metadata.get("user_api_key_org_id"),
        "user": metadata.get("user_api_key_user_id") or metadata.get("user_api_key_hash"),
        "request": _request(entry, response),
        "response": response,
        "status": _status(entry),
        "latency_ms": milliseconds_between(entry["startTime"], entry.get("endTime")),
        # A cost of 0 is also what an unpriced model gets.
        "cost_usd": entry.get("response_cost") or None,
        "served_from_cache": entry.get("cache_hit"),
        "skip": "filtered" if guardrail == "guardrail_intervened" else None,
    }
    claimed = [
        *identities_in({"end_user": entry.get("end_user")}),
        *identities_in(metadata.get("requester_metadata"), "metadata.requester_metadata"),
        *identities_in(
            metadata.get("requester_custom_headers"), "metadata.requester_custom_headers"
        ),
    ]
    wider = [Identity(n, f"metadata.{n}", metadata[n], True) for n in _GROUPS if metadata.get(n)]
    return Envelope("LiteLLM", record, claimed, wider)


def _request(entry: Document, response: Any) -> Document:
    body = {
        **without(entry.get("standard_built_in_tools_params") or {}),
        **without(entry.get("model_parameters") or {}, "input", "prompt", "messages"),
        "model": entry.get("model"),
    }
    messages = unquote(entry.get("messages")) or []
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if isinstance(messages, dict):
        return body | ({"messages": [messages]} if "role" in messages else messages)
    if not entry["call_type"].endswith("responses"):
        return body | {"messages": messages}
    # What the payload leaves out of the parameters, the response repeats.
    echoed = ("instructions", "previous_response_id", "conversation")
    return {name: response.get(name) for name in echoed} | body | {"input": messages}


def _status(entry: Document) -> int:
    if entry.get("status") != "failure":
        return 200
    code = str((entry.get("error_information") or {}).get("error_code"))
    return int(code) if code.isdecimal() and 300 <= int(code) < 600 else 500
