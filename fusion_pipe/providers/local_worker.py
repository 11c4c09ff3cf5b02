"""The process behind `local:`. `local_worker.py MODEL MAX_TOKENS`, with the prompt on stdin."""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

MIN_REPLY = 256  # tokens


def answer(name: str, max_tokens: int, prompt: str) -> dict[str, object]:
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        return {"reason": "unknown_model", "detail": str(error)}
    if not tokenizer.chat_template:
        return {"reason": "unknown_model", "detail": f"{name} has no chat template; use an instruction-tuned model"}
    messages = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    used, context = inputs["input_ids"].shape[1], config.get_text_config().max_position_embeddings
    if used + min(max_tokens, MIN_REPLY) > context:
        return {"reason": "too_large", "detail": f"the prompt has {used} tokens; the model's context is {context}"}
    device = torch.accelerator.current_accelerator(check_available=True)
    # Half precision is emulated, and slow, on most CPUs.
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto" if device else "float32", trust_remote_code=False)
    room = min(max_tokens, context - used)
    # Small models loop without a penalty.
    generated = model.to(device).generate(**inputs.to(device or "cpu"), max_new_tokens=room, repetition_penalty=1.15)
    tokens = generated[0, used:]
    print(json.dumps({"type": "text", "text": tokenizer.decode(tokens, skip_special_tokens=True)}))
    return {
        "cost": 0,
        "reason": "truncated" if len(tokens) == room else None,
        "model": name,
        "tokens": {"input": used, "output": len(tokens)},
    }


if __name__ == "__main__":
    reply = answer(sys.argv[1], int(sys.argv[2]), sys.stdin.buffer.read().decode())
    print(json.dumps({"type": "reply", "reply": reply}), flush=True)
