"""The attributes of OpenInference's conventions, flattened or nested."""

from typing import Any

from hitproof.analyzer.ingest.documents import Document, unquote, without
from hitproof.analyzer.ingest.formats.answers import chat_tool_call, chat_usage


class _GapError(Exception):
    """A flattened list lacks an index, because the SDK dropped attributes."""


def is_call(attributes: Document) -> bool:
    return attributes.get("openinference.span.kind") == "LLM"


def has_messages(attributes: Document) -> bool:
    return any(name.startswith("llm.input_messages") for name in attributes)


def read(attributes: Document) -> Document:
    """The bodies of a native record, and its cost."""
    parameters = unquote(attributes.get("llm.invocation_parameters")) or {}
    unusable: Document = {"request": {"messages": []}, "response": {}}
    if isinstance(parameters, str):
        return unusable | {"skip": "redacted"}
    try:
        messages = [_message(item) for item in _listed(attributes, "llm.input_messages")]
        outputs = [_message(item) for item in _listed(attributes, "llm.output_messages")]
        tools = [unquote(item["tool.json_schema"]) for item in _listed(attributes, "llm.tools")]
    except _GapError:
        return unusable | {"skip": "context_missing"}
    model = attributes.get("llm.request.model_name") or attributes.get("llm.model_name")
    request = {"model": model, "tools": tools} | without(parameters) | {"messages": messages}
    finish = attributes.get("llm.finish_reason")
    counts = ("prompt", "completion", "prompt_details.cache_read")
    raw = unquote(attributes.get("output.value"))
    response = {
        "id": raw.get("id") if isinstance(raw, dict) else None,
        "choices": [{"message": one, "finish_reason": finish or _finish(raw)} for one in outputs],
        "usage": chat_usage(*(attributes.get(f"llm.token_count.{name}") for name in counts)),
    }
    return {"request": request, "response": response, "cost_usd": attributes.get("llm.cost.total")}


def _finish(raw_response: Any) -> Any:
    """Older instrumentation has the finish reason only in its copy of the raw body."""
    match raw_response:
        case {"choices": [{"finish_reason": finish}, *_]} | {"stop_reason": finish}:
            return finish
    return None


def _listed(attributes: Document, name: str) -> list[Document]:
    """The objects under `name`, whose fields are spelled "name.0.field" on the wire."""
    if isinstance(nested := attributes.get(name), list):
        return nested
    items: dict[int, Document] = {}
    for key, value in attributes.items():
        if key.startswith(f"{name}."):
            index, _, field = key.removeprefix(f"{name}.").partition(".")
            items.setdefault(int(index), {})[field] = value
    if items.keys() != set(range(len(items))):
        raise _GapError
    return [items[index] for index in range(len(items))]


def _message(item: Document) -> Document:
    if "message.role" not in item:
        raise _GapError
    parts = [
        {"type": part.get("message_content.type"), "text": part.get("message_content.text", "")}
        for part in _listed(item, "message.contents")
    ]
    if text := item.get("message.content"):
        parts.insert(0, {"type": "text", "text": text})
    calls = [
        chat_tool_call(
            call.get("tool_call.id"),
            call.get("tool_call.function.name"),
            call.get("tool_call.function.arguments"),
        )
        for call in _listed(item, "message.tool_calls")
    ]
    if name := item.get("message.function_call_name"):
        calls.append(chat_tool_call(None, name, item.get("message.function_call_arguments_json")))
    named = {name: item.get(f"message.{name}") for name in ("role", "name", "tool_call_id")}
    return named | {"content": parts, "tool_calls": calls}
