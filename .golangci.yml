version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - exhaustive
    - gocritic
    - gosec
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      excludes:
        - G115 # conversions of lengths and sizes, which the limits bound
        - G118 # a cancel function kept in a struct; go vet checks the rest
        - G404 # randomness here is jitter
        - G705 # taint analysis: relaying a handler's bytes is this library's job
    nolintlint:
      require-explanation: true
      require-specific: true
    usestdlibvars:
      http-status-code: false
      http-method: false
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
