"""One streamed request to an OpenAI-compatible chat endpoint. `url` and `openrouter` stand on this."""

import re
from urllib.parse import urlsplit

from fusion_pipe.model import Call, Reply
from fusion_pipe.providers import names, transport
from fusion_pipe.providers.completion import Completion
from fusion_pipe.util.files import Json

_ASK_FOR_USAGE = {"stream_options": {"include_usage": True}}


async def complete(call: Call, reply: Reply, base: str, key: str | None, extra: Json) -> None:
    parts = urlsplit(base)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions").geturl()
    refuses_options = ("refuses stream_options", url)
    for options in ({},) if refuses_options in call.pool.shared else (_ASK_FOR_USAGE, {}):
        completion = Completion(call, reply, max_tokens(call))
        status = await transport.post(call.pool, reply, url, key, _body(call, extra) | options, completion.read)
        if not (options and status in (400, 422) and re.search(r"(?i)stream.?options|include.?usage", reply.stderr)):
            break
        # A refused request is not billed. Without that field, only the count of tokens may be lost.
        call.pool.shared[refuses_options] = True
        reply.reason, reply.detail, reply.stderr = None, None, ""
    names.check_model(reply, call.participant)


def conversation(call: Call) -> Json:
    """The call in OpenAI's fields: `messages`, and whatever else its caller set."""
    return call.chat or {"messages": [{"role": "user", "content": call.prompt}]}


def max_tokens(call: Call) -> int | None:
    """The lower of the participant's cap and the caller's."""
    caps: list[int | None] = [call.participant.max_tokens, conversation(call).get("max_tokens")]
    return min(filter(None, caps), default=None)


def _body(call: Call, extra: Json) -> Json:
    chat = conversation(call)
    body = {"model": call.participant.model, "stream": True} | extra | chat | {"max_tokens": None}
    body[call.participant.max_tokens_field] = max_tokens(call)
    body["tools"] = [*(extra.get("tools") or []), *chat.get("tools", [])] or None
    return {name: value for name, value in body.items() if value is not None}
