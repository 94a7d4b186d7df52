"""What the tests of a gateway share: a stand-in model, and a reader of the gateway's log."""

import json
from contextlib import closing, contextmanager

from confluent_kafka import Consumer, TopicPartition
from kafka import KafkaProducer
from openai import OpenAI

from examples.openai_wrapper import HitproofChat
from tests.llm_server import Raw, completion

FAILING, SLOW = "Please fail.", "Please be slow."
_USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}


def chat_model(answer_to):
    """A handler for `llm_server`, which streams when asked to. `answer_to` takes the prompt."""

    def handle(asked):
        prompt = asked.body["messages"][-1]["content"]
        if prompt == FAILING:
            return Raw(400, {"error": {"message": "no"}})
        head = {"id": "chatcmpl-1", "created": 1, "model": asked.body["model"]}
        text = answer_to(prompt)
        if not asked.body.get("stream"):
            body = completion(text) | head | {"usage": _USAGE}
            return Raw(body=body, headers={"Content-Type": "application/json"})
        pieces = [{"delta": {"content": text[n : n + 5]}} for n in range(0, len(text), 5)]
        chunks = [
            head | {"object": "chat.completion.chunk", "choices": [{"index": 0, **piece}]}
            for piece in (*pieces, {"delta": {}, "finish_reason": "stop"})
        ]
        events = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
        headers = {"Content-Type": "text/event-stream"}
        return Raw(body=events.encode(), headers=headers, drip=0.002 * (prompt == SLOW))

    return handle


def producer_options(broker):
    """kafka-python cannot negotiate a version with the mock."""
    return {} if broker.is_outside else {"api_version": (2, 1)}


@contextmanager
def wrapped_client(model, broker, topic, **options):
    producer = KafkaProducer(bootstrap_servers=broker.address, **producer_options(broker))
    with (
        closing(producer),
        OpenAI(base_url=model.url, api_key="sk-secret", max_retries=0) as client,
        closing(HitproofChat(client, producer, topic=topic, timeout=60, **options)) as chat,
    ):
        yield chat


@contextmanager
def reading(broker, topic):
    """Gives a function that waits for the next record on a topic of one partition."""
    options = {"bootstrap.servers": broker.address, "group.id": topic, "fetch.wait.max.ms": 20}
    with closing(Consumer(options | {"enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])

        def next_record():
            message = consumer.poll(60)
            assert message is not None, "nothing was logged"
            return json.loads(message.value())

        yield next_record


def user(prompt):
    return [{"role": "user", "content": prompt}]


def streamed_text(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
