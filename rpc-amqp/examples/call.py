"""Calls a Rust provider through RabbitMQ, and prints the JSON reply.

python3 call.py amqp://127.0.0.1/%2f default \
    HelloService 1.0 say_hello '{"name": "Ada"}'
"""

import json
import sys
import uuid
from typing import Any

import pika

TIMEOUT_SECONDS = 10


def call(url: str, namespace: str, request: dict[str, Any]) -> Any:
    """Sends one request, and returns `{"result": ..}` or `{"error": ..}`."""
    queue = f"rpc.{namespace}.{request['service']}.{request['version']}"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        callback = channel.queue_declare("", exclusive=True).method.queue
        call_id = uuid.uuid4().hex
        properties = pika.BasicProperties(
            content_type="application/json",
            reply_to=callback,
            correlation_id=call_id,
            expiration=str(TIMEOUT_SECONDS * 1000),
        )
        channel.basic_publish(
            "", queue, json.dumps(request), properties, mandatory=True
        )
        for delivery, reply, body in channel.consume(
            callback, auto_ack=True, inactivity_timeout=TIMEOUT_SECONDS
        ):
            if delivery is None:
                break
            if reply.correlation_id == call_id:
                return json.loads(body)
    raise TimeoutError(f"no reply from {queue}")


def main() -> None:
    if len(sys.argv) != 7:
        sys.exit("usage: call.py URL NAMESPACE SERVICE VERSION METHOD ARGS")
    url, namespace, service, version, method, args = sys.argv[1:]
    request = {
        "service": service,
        "version": version,
        "method": method,
        "args": json.loads(args),
    }
    print(json.dumps(call(url, namespace, request)))


if __name__ == "__main__":
    main()
