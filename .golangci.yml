version: "2"

run:
  build-tags: [browser]

linters:
  default: standard
  enable:
    - depguard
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
    depguard:
      rules:
        httpcache:
          files: ["**/internal/httpcache/*.go", "!$test"]
          deny:
            - { pkg: github.com/doorstep/doorstep/internal, desc: the rules are pure functions of headers }
            - { pkg: github.com/doorstep/doorstep/flight, desc: the rules are pure functions of headers }
        origin:
          files: ["**/internal/origin/*.go", "!$test"]
          deny:
            - { pkg: github.com/doorstep/doorstep/internal/cache$, desc: a run knows no cache or fleet }
            - { pkg: github.com/doorstep/doorstep/internal/fleet, desc: a run knows no cache or fleet }
        no-http:
          files: ["**/internal/admit/*.go", "**/bucket/*.go", "**/internal/keylock/*.go", "!$test"]
          deny:
            - { pkg: net/http, desc: these know no HTTP }
        standalone:
          files: ["**/etag/*.go", "**/flight/*.go", "**/bucket/*.go", "!$test"]
          deny:
            - { pkg: github.com/doorstep/doorstep/internal, desc: these are usable alone }
            - { pkg: github.com/doorstep/doorstep/middleware, desc: these are usable alone }
        internal:
          files: ["**/internal/*/*.go", "!**/internal/testing/**", "!**/bench/**", "!$test"]
          deny:
            - { pkg: github.com/doorstep/doorstep/middleware, desc: the layers import these and not the reverse }
            - { pkg: github.com/doorstep/doorstep$, desc: the layers import these and not the reverse }
        product:
          files: ["$all", "!**/internal/testing/**", "!**/doortest/*.go", "!**/bench/**", "!**/examples/**", "!$test"]
          deny:
            - { pkg: github.com/doorstep/doorstep/internal/testing, desc: test support stays out of the product }
        tracing:
          files: ["$all", "!**/tracing/*.go", "!**/examples/routers/*_test.go"]
          deny:
            - { pkg: go.opentelemetry.io, desc: only tracing links OpenTelemetry }
        redis:
          files: ["$all", "!**/redisstore/*.go", "!**/internal/testing/**", "!**/doortest/*.go", "!**/bench/**", "!**/examples/**", "!$test"]
          deny:
            - { pkg: github.com/redis/go-redis, desc: only redisstore links a Redis client }
        postgres:
          files: ["$all", "!**/pgwatch/*.go", "!**/internal/testing/**", "!**/bench/**", "!**/examples/**", "!$test"]
          deny:
            - { pkg: github.com/jackc, desc: only pgwatch links a PostgreSQL client }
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
