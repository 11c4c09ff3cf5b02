- id: fusion-pipe-review
  name: fusion-pipe review
  description: Has your models review what is staged, and fails on a serious finding or a test that the work broke.
  entry: fusion-pipe review --staged
  language: python
  language_version: python3.15
  pass_filenames: false
  require_serial: true
  verbose: true
  stages: [pre-commit, manual]
