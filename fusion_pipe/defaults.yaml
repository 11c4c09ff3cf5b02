timeout: 1800
secrets: redact
models:
  deepseek: deepseek/deepseek-v4-pro
