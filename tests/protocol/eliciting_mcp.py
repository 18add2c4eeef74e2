"""An MCP server on standard input and output, whose tool `paint` asks for a colour and returns the reply."""

import json
import sys

FORM = {
    "message": "Which colour?",
    "requestedSchema": {"type": "object", "properties": {"colour": {"type": "string"}}},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    call_id = None
    for message in map(json.loads, sys.stdin):
        method = message.get("method")
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "art", "version": "1"}}
            send(id=message["id"], result={"protocolVersion": message["params"]["protocolVersion"], **about})
        elif method == "tools/list":
            send(id=message["id"], result={"tools": [{"name": "paint", "inputSchema": {"type": "object"}}]})
        elif method == "tools/call":
            call_id = message["id"]
            send(id="form", method="elicitation/create", params=FORM)
        elif method is None:
            send(id=call_id, result={"content": [{"type": "text", "text": json.dumps(message["result"])}]})
        elif "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "No such method"})


if __name__ == "__main__":
    serve()
