"""Checks model traffic with the official `openai` and `anthropic` packages. tests/e2e/official_clients.rs runs it.

model_apis.py validate API < REQUESTS   validates a JSON array of request bodies against the package's types
model_apis.py stream API BASE_URL COUNT reads COUNT responses with the package's client, and prints them as JSON
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import anthropic
import openai
from anthropic.types import message_create_params
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

REQUEST_TYPES: dict[str, Any] = {
    "chat": completion_create_params.CompletionCreateParamsStreaming,
    "responses": response_create_params.ResponseCreateParamsStreaming,
    "messages": message_create_params.MessageCreateParamsStreaming,
}
CLIENT_OPTIONS: dict[str, Any] = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}


class ClosedSchemaGenerator(GenerateJsonSchema):
    """Generates a JSON Schema that rejects unknown fields.

    Pydantic's own validation is too weak here: it checks the packages' `Iterable` fields only when they are consumed.
    """

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {"additionalProperties": False} | super().typed_dict_schema(schema)

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        """A request may contain response models, which allow unknown fields for forward compatibility."""
        return super().model_schema(schema) | {"additionalProperties": False}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        """No JSON value matches a Python-only alternative, such as an open file."""
        return {"not": {}}


def validate_requests(api: str, requests: list[Any]) -> None:
    schema = TypeAdapter(REQUEST_TYPES[api]).json_schema(schema_generator=ClosedSchemaGenerator)
    validator = Draft202012Validator(schema)
    for index, request in enumerate(requests):
        error = best_match(validator.iter_errors(request))
        if error is not None:
            sys.exit(f"{api} request {index} is invalid at {error.json_path}: {error.message[:2000]}")


def read_chat_stream(base_url: str) -> dict[str, Any]:
    state: ChatCompletionStreamState[None] = ChatCompletionStreamState()
    client = openai.OpenAI(base_url=base_url, **CLIENT_OPTIONS)
    for chunk in client.chat.completions.create(
        model="test", messages=[{"role": "user", "content": "hi"}], stream=True
    ):
        state.handle_chunk(chunk)
    completion = state.current_completion_snapshot
    assert completion.usage is not None
    choice = completion.choices[0]
    return {
        "text": choice.message.content or "",
        "calls": [
            [call.function.name, json.loads(call.function.arguments)] for call in choice.message.tool_calls or []
        ],
        "is_complete": choice.finish_reason in ("stop", "tool_calls"),
        "output_tokens": completion.usage.completion_tokens,
    }


def read_responses_stream(base_url: str) -> dict[str, Any]:
    client = openai.OpenAI(base_url=base_url, **CLIENT_OPTIONS)
    with client.responses.stream(model="test", input=[{"role": "user", "content": "hi"}]) as stream:
        *_, last_event = stream
    assert last_event.type == "response.completed" or last_event.type == "response.incomplete"
    response = last_event.response
    assert response.usage is not None
    return {
        "text": response.output_text,
        "calls": [[item.name, json.loads(item.arguments)] for item in response.output if item.type == "function_call"],
        "is_complete": response.status == "completed",
        "output_tokens": response.usage.output_tokens,
    }


def read_messages_stream(base_url: str) -> dict[str, Any]:
    client = anthropic.Anthropic(base_url=base_url.removesuffix("/v1"), **CLIENT_OPTIONS)
    with client.messages.stream(model="test", max_tokens=64, messages=[{"role": "user", "content": "hi"}]) as stream:
        message = stream.get_final_message()
    return {
        "text": "".join(block.text for block in message.content if block.type == "text"),
        "calls": [[block.name, block.input] for block in message.content if block.type == "tool_use"],
        "is_complete": message.stop_reason in ("end_turn", "tool_use"),
        "output_tokens": message.usage.output_tokens,
    }


STREAM_READERS: dict[str, Callable[[str], dict[str, Any]]] = {
    "chat": read_chat_stream,
    "responses": read_responses_stream,
    "messages": read_messages_stream,
}


def main() -> None:
    match sys.argv[1:]:
        case ["validate", api]:
            validate_requests(api, json.load(sys.stdin))
        case ["stream", api, base_url, count]:
            print(json.dumps([STREAM_READERS[api](base_url) for _ in range(int(count))]))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
