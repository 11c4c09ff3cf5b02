"""A chat endpoint that is cheap enough not to be what is measured. The model `SECONDSxPIECES` takes that long."""

import asyncio
import json
import socket

from aiohttp import web

USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


async def complete(request):
    body = await request.json()
    seconds, pieces = body["model"].partition("/")[0].split("x")
    words = [f"Word{number} is 4. " for number in range(int(pieces))]
    if not body.get("stream"):
        await asyncio.sleep(float(seconds))
        choice = {"message": {"role": "assistant", "content": "".join(words)}, "finish_reason": "stop"}
        return web.json_response({"model": body["model"], "choices": [choice], "usage": USAGE})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for word in words:
        await asyncio.sleep(float(seconds) / len(words))
        await response.write(f"data: {json.dumps({'choices': [{'delta': {'content': word}}]})}\n\n".encode())
    end = {"model": body["model"], "choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}
    await response.write_eof(f"data: {json.dumps(end)}\n\ndata: [DONE]\n\n".encode())
    return response


app = web.Application(client_max_size=10**8)
app.router.add_post("/v1/chat/completions", complete)
listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(listener.getsockname()[1], flush=True)
web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
