# Every key that release 0.1.0 documented.
roster: [claude, codex@high, "mine:big"]
timeout: 1800
secrets: redact
budget: {calls: 60, seconds: 3600, dollars: 5}
carry: ["**/node_modules"]
models:
  deepseek: deepseek/deepseek-flash
participants:
  mine:
    command: [echo, "{model}"]
    family: acme
    scripted: true
    roles: [draft, locate, cross, vote, spike, review, adversarial, rebuttal, judge, advisor, answer, grade]
  lab:
    url: http://127.0.0.1:8000/v1
    model: qwen3
    key_env: LAB_KEY
    context: 32768
    max_tokens: 4000
    max_tokens_field: max_completion_tokens
    effort: high
    timeout: 60
    quota: shared
    compound: false
    backup: deepseek
  agent: {acp: [my-agent, --acp]}
panels:
  own:
    members:
      - claude@high
      - {name: codex, effort: high, timeout: 900, backup: deepseek}
      - {name: "openrouter:qwen/qwen3-coder", max_tokens: 8000, context: 128000}
    judge: claude
    template: default
    quorum: 2
    grace: 0
    estimate: 0.25
checks:
  unit: [pytest, -q]
  web: {command: [npx, vitest, run, "{proof}"], timeout: 900}
sandbox:
  image: python@sha256:0000000000000000000000000000000000000000000000000000000000000000
  read: [~/toolchains]
  memory_mb: 8192
