"""The client side of one ACP session: `acp_worker.py CHOICES AGENT...`, with the prompt on stdin."""

import asyncio
import json
import os
import sys
from typing import Any

import acp
from acp.schema import AllowedOutcome, DeniedOutcome, TextContentBlock

_STOPS = {"end_turn": None, "max_tokens": "truncated", "max_turn_requests": "truncated"}
_LINE_LIMIT = 32_000_000  # an agent may echo the whole prompt in one message


def emit(kind: str, **facts: object) -> None:
    print(json.dumps({"type": kind, **facts}), flush=True)


class Client:
    cost: float | None = None

    async def session_update(self, session_id: str, update: Any, **_: object) -> None:
        if update.session_update == "tool_call":
            emit("tool")  # what came before was narration
        elif update.session_update == "agent_message_chunk" and update.content.type == "text":
            emit("text", text=update.content.text)
        elif update.session_update == "usage_update" and update.cost and update.cost.currency == "USD":
            self.cost = update.cost.amount or None

    async def request_permission(self, session_id: str, tool_call: Any, options: list[Any], **_: object) -> Any:
        """Agents ask only for what goes beyond reading their folder."""
        no = next((option for option in options if option.kind == "reject_once"), None)
        outcome = (
            AllowedOutcome(outcome="selected", option_id=no.option_id) if no else DeniedOutcome(outcome="cancelled")
        )
        return acp.RequestPermissionResponse(outcome=outcome)


async def converse(connection: Any, client: Client, choices: dict[str, str | None]) -> dict[str, object]:
    await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
    session = await connection.new_session(cwd=os.getcwd(), mcp_servers=[])
    offered = session.config_options or []
    for category, value in choices.items():
        option = next((option for option in offered if option.category == category), None)
        if value and not option:
            return {"reason": "unable", "detail": f"the agent offers no choice of {category}, so not '{value}'"}
        if value and option:
            changed = await connection.set_config_option(
                config_id=option.id, session_id=session.session_id, value=value
            )
            offered = changed.config_options
    prompt = [TextContentBlock(type="text", text=sys.stdin.buffer.read().decode())]
    stop = (await connection.prompt(session_id=session.session_id, prompt=prompt)).stop_reason
    reason = _STOPS.get(stop, "failed")
    return {"reason": reason, "detail": reason and f"it stopped for {stop}", "cost": client.cost}


async def main(choices: str, *argv: str) -> None:
    client: Any = Client()
    transport = {"stderr": sys.stderr.fileno(), "limit": _LINE_LIMIT}
    async with acp.spawn_agent_process(client, *argv, env=os.environ, transport_kwargs=transport) as (connection, _):
        try:
            emit("reply", reply=await converse(connection, client, json.loads(choices)))
        except acp.RequestError as error:
            emit("reply", reply={"reason": "failed", "detail": f"{error} {error.data or ''} (code {error.code})"})
        except ConnectionError:
            sys.exit(1)  # the agent's own last words on stderr say why


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
