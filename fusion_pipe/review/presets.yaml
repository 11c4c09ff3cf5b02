# How hard to review, lowest first. `reviewers` must really answer before `record ship`.
presets:
  fast: {reviewers: 1, role: review}
  budget: {reviewers: 1, role: review}
  balanced: {reviewers: 2, role: review}
  high: {reviewers: 2, role: adversarial}
aliases: {quality: high}

# Each rule that fits raises the preset. `adaptive`, the default, starts from the lowest and adds its own rules.
always:
  - {paths: '(^|/)(auth\w*|migrations?|permissions?|payments?|infra(structure)?)[/._]', preset: balanced}
adaptive:
  - {paths: '(^|/)migrations?/', preset: high}
  - {more_files_than: 3, preset: high}
  - {no_diff: true, preset: balanced}
