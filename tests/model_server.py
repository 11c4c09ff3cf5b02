"""A scripted model server on loopback: Anthropic Messages, OpenAI Responses, Chat Completions and Gemini.

`server.script` is a list of steps (the nth request gets the nth; the last repeats) or a function
from a Request to a step. A step is a dict:

    text       what the model says
    tool       (name, input): a tool call after any text; a str input is Codex's custom tool
    truncated  end as if the output limit was hit
    error      a key of ERRORS
    headers    extra response headers
    model      the model that claims to answer
    delay      seconds before the reply
    pieces     for Chat Completions and Messages: the text in these parts, the last only once `server.go` is set
    cut        after the first event, "stall" or "eof"
    raw        (status, content type, body): the whole response, as it is
"""

import json
import re
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# name: (Anthropic's status, type and message; OpenAI's)
ERRORS = {
    "auth": (
        (401, "authentication_error", "invalid x-api-key"),
        (401, "invalid_api_key", "Incorrect API key provided"),
    ),
    "rate": ((429, "rate_limit_error", "Rate limit exceeded"), (429, "rate_limit_exceeded", "Rate limit reached")),
    "quota": (
        (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
        (429, "insufficient_quota", "You exceeded your current quota"),
    ),
    "model": ((404, "not_found_error", "model: not found"), (404, "model_not_found", "The model does not exist")),
    "server": ((500, "api_error", "Internal server error"), (500, "server_error", "Internal server error")),
}


@dataclass
class Request:
    api: str  # a key of PROTOCOLS
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tool_results(self):
        """What the tools have returned so far in this conversation."""
        results = []
        for item in self.body.get("messages") or self.body.get("input") or self.body["contents"]:
            if "parts" in item:
                results += [
                    json.dumps(part["functionResponse"]) for part in item["parts"] if "functionResponse" in part
                ]
            elif item.get("role") == "tool":
                results.append(item["content"])
            elif item.get("type", "").endswith("_call_output"):
                results.append(item["output"])
            elif isinstance(item.get("content"), list):
                results += [part["content"] for part in item["content"] if part.get("type") == "tool_result"]
        return [r if isinstance(r, str) else "\n".join(part.get("text", "") for part in r) for r in results]


def messages_events(step, model, n):
    message = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": {**message, "usage": {"input_tokens": 100, "output_tokens": 1}}}
    blocks = []
    if step.get("text"):
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": step["text"]}))
    if "tool" in step:
        name, arguments = step["tool"]
        call = {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for piece in step.get("pieces", [""])[:-1]:
            yield {"type": "content_block_delta", "index": index, "delta": delta | {"text": piece}}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if step.get("truncated") else "tool_use" if "tool" in step else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def responses_events(step, model, n):
    for number, event in enumerate(unnumbered_responses_events(step, model, n)):
        yield event | {"sequence_number": number}


def unnumbered_responses_events(step, model, n):
    response = {"id": f"resp_{n}", "object": "response", "model": model, "created_at": 0, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    items = []
    if step.get("text"):
        content = [{"type": "output_text", "text": step["text"], "annotations": []}]
        message = {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed"}
        items.append(message | {"content": content})
        yield {"type": "response.output_item.added", "output_index": 0, "item": message | {"content": []}}
        place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
        yield {"type": "response.output_text.delta", "delta": step["text"]} | place
    if "tool" in step:
        name, code = step["tool"]
        items.append({"type": "custom_tool_call", "call_id": f"call_{n}", "name": name, "input": code})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response["usage"] = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120} | details
    if step.get("truncated"):
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    status = "incomplete" if step.get("truncated") else "completed"
    yield {"type": f"response.{status}", "response": response | {"status": status, "output": items}}


def chat_events(step, model, n):
    delta = {"role": "assistant", "content": step.get("text", "")}
    if "tool" in step:
        name, arguments = step["tool"]
        function = {"name": name, "arguments": json.dumps(arguments)}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{n}", "type": "function", "function": function}]
    finish = "length" if step.get("truncated") else "tool_calls" if "tool" in step else "stop"
    head = {"id": f"chat_{n}", "object": "chat.completion.chunk", "created": 0, "model": model}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    for piece in step.get("pieces", [""])[:-1]:
        yield {**head, "choices": [{"index": 0, "delta": {"content": piece}, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


def gemini_events(step, model, n):
    parts = [{"text": step["text"]}] if step.get("text") else []
    if "tool" in step:
        parts.append({"functionCall": {"name": step["tool"][0], "args": step["tool"][1]}})
    yield {"modelVersion": model, "candidates": [{"content": {"role": "model", "parts": parts}}]}
    end = {"content": {"role": "model", "parts": []}, "finishReason": "MAX_TOKENS" if step.get("truncated") else "STOP"}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
    yield {"modelVersion": model, "candidates": [end], "usageMetadata": usage}


PROTOCOLS = {
    "messages": messages_events,
    "responses": responses_events,
    "completions": chat_events,
    "streamGenerateContent": gemini_events,
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"content-type": content_type, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.begin(404 if page is None else 200, "application/json", {})
        self.wfile.write(json.dumps(page or {}).encode())

    def read_body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def do_POST(self):
        raw = self.read_body()
        *_, before, api = re.split("[/:]", self.path.split("?")[0])
        if api not in PROTOCOLS:
            return self.do_GET()
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(api, self.path, headers, {"model": before} | json.loads(raw))
        n, step = self.server.next_step(request)
        self.server.closing.wait(step.get("delay", 0))
        if "error" in step:
            status, kind, message = ERRORS[step["error"]][api != "messages"]
            error = {"type": kind, "code": status if "Content" in api else kind, "message": message}
            step = step | {"raw": (status, "application/json", json.dumps({"type": "error", "error": error}))}
        if "raw" in step:
            self.begin(*step["raw"][:2], step.get("headers", {}))
            return self.wfile.write(step["raw"][2].encode())
        self.begin(200, "text/event-stream", step.get("headers", {}))
        step = step | ({"text": step["pieces"][-1]} if "pieces" in step else {})
        for event in PROTOCOLS[api](step, step.get("model", request.body["model"]), n):
            if "pieces" in step and json.dumps(step["text"]) in json.dumps(event):
                self.server.go.wait(60)
            event = {"response": event} if before == "v1internal" else event  # as Google serves a Google login
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if "cut" in step:
                return self.server.closing.wait(600 if step["cut"] == "stall" else 0)


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 256
    aside = None  # requests with these words are answered outside the script

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):  # a client that was stopped on purpose
            super().handle_error(*_)

    def __init__(self, script=({"text": "An answer."},)):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.pages = script, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.closing, self.go = threading.Lock(), threading.Event(), threading.Event()

    def next_step(self, request):
        if self.aside and self.aside in request.text:
            return 0, {"text": "A title"}
        with self.lock:
            n = len(self.requests)
            self.requests.append(request)
        return n, self.script(request) if callable(self.script) else self.script[min(n, len(self.script) - 1)]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.go.set()
        self.shutdown()
        self.server_close()
