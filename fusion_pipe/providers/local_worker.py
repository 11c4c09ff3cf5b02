"""The process behind `local:`. `local_worker.py MODEL` reads JSON lines of [prompt, max_tokens].

For each, it prints the text as JSON strings, and then the rest of the reply as an object.
"""

import json
import os
import queue
import sys
import threading
from functools import cache
from typing import Any

MIN_REPLY = 256  # tokens
_pipe = os.fdopen(os.dup(1), "w")


def say(event: object) -> None:
    print(json.dumps(event), file=_pipe, flush=True)


@cache
def load(name: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise ValueError(f"{name} has no chat template; use an instruction-tuned model")
    device = torch.accelerator.current_accelerator(check_available=True)
    # Half precision is emulated, and slow, on most CPUs.
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto" if device else "float32", trust_remote_code=False)
    return tokenizer, model.to(device)


def answer(name: str, prompt: str, max_tokens: int) -> dict[str, object]:
    from transformers import TextStreamer

    try:
        tokenizer, model = load(name)
    except (OSError, ValueError) as error:
        return {"reason": "unknown_model", "detail": str(error)}
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    used, context = inputs["input_ids"].shape[1], model.config.get_text_config().max_position_embeddings
    if used + min(max_tokens, MIN_REPLY) > context:
        return {"reason": "too_large", "detail": f"the prompt has {used} tokens; the model's context is {context}"}
    room, streamer = min(max_tokens, context - used), TextStreamer(tokenizer, True, skip_special_tokens=True)
    streamer.on_finalized_text = lambda text, stream_end=False: say(text)
    # Small models loop without a penalty.
    generated = model.generate(
        **inputs.to(model.device), max_new_tokens=room, repetition_penalty=1.15, streamer=streamer
    )
    written = generated.shape[1] - used
    tokens = {"input": used, "output": written}
    return {"reason": "truncated" if written == room else None, "tokens": tokens}


def listen(jobs: queue.Queue[str]) -> None:
    for line in sys.stdin:
        jobs.put(line)
    os._exit(0)  # the pipe has gone, perhaps by SIGKILL


if __name__ == "__main__":
    os.dup2(2, 1)  # whatever a library prints is no event
    jobs = queue.Queue[str]()
    threading.Thread(target=listen, args=(jobs,), daemon=True).start()
    while True:
        say(answer(sys.argv[1], *json.loads(jobs.get())))
