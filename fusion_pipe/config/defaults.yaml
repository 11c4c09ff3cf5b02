timeout: 1800
secrets: redact
budget:
  calls: 60
models:
  deepseek: deepseek/deepseek-v4-pro

# An estimate is in dollars at list prices, for one round of 10,000 tokens in and 2,000 out for each member.
panels:
  budget:
    # These models think before they answer, and a cap counts the thoughts too.
    members:
      - {name: "openrouter:deepseek/deepseek-v4.1-flash", max_tokens: 32768}
      - {name: "openrouter:google/gemini-3.8-flash", max_tokens: 32768}
      - {name: "openrouter:moonshotai/kimi-k2.6", max_tokens: 32768}
    judge: "openrouter:deepseek/deepseek-v4-pro"
    template: default
    estimate: 0.03
  quality:
    members:
      - {name: "claude:opus", effort: high}
      - {name: codex, effort: high}
      - {name: "gemini:pro", effort: high}
    judge: "claude:opus@high"
    template: default
    estimate: 0.32
  code:
    members:
      - {name: claude, effort: high}
      - {name: codex, effort: high}
      - deepseek
    judge: claude@high
    template: code_review
    estimate: 0.29
  self_fuse:
    members: [claude, claude]
    judge: claude
    template: default
    estimate: 0.16
  local:
    members: ["ollama:qwen3:8b", "ollama:gemma3:12b"]
    judge: "ollama:qwen3:8b"
    template: default
    estimate: 0
