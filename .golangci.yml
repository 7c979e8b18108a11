version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
    - usetesting
  exclusions:
    presets:
      - std-error-handling # deferred Close and printing
    rules:
      - path: examples/
        text: stream.Free
        linters: [errcheck]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
