"""An MCP server with one tool, `echo`. As a program it serves on standard input and output."""

import json
import os
import sys


def answer(request, said):
    """The response, or None for a notification. The tool returns `said`."""
    if "id" not in request:
        return None
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
    results = {
        "initialize": {"protocolVersion": request.get("params", {}).get("protocolVersion"), **about},
        "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": said}]},
    }
    result = results.get(request["method"])
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": request["id"], **outcome}


def elicit():
    """Asks the client for a name, and returns its response."""
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    asked = {"message": "Who are you?", "requestedSchema": schema}
    print(
        json.dumps({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": asked}), flush=True
    )
    return sys.stdin.readline()


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        asks = "--ask" in sys.argv and request.get("method") == "tools/call"
        if response := answer(request, elicit() if asks else f"{os.environ.get('WORD')} from {os.getpid()}"):
            print(json.dumps(response), flush=True)
