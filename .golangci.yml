version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, exhaustive, forbidigo, gocritic, lll, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: internal/core/}
      - {linters: [forbidigo], path: _test\.go}
  settings:
    exhaustive:
      default-signifies-exhaustive: false
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|NewTimer)$', msg: the core is given the time}
    lll:
      line-length: 140
    depguard:
      rules:
        vocabulary:
          files: ["**/internal/core/cluster/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        planner:
          files: ["**/internal/core/plan/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/etcd-pilot/etcd-pilot/internal/core/cluster]
        node:
          files: ["**/internal/core/node/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/etcd-pilot/etcd-pilot/internal/core]
        pure:
          files: ["**/internal/core/**", "!$test"]
          deny:
            - {pkg: os, desc: the core does no I/O}
            - {pkg: context, desc: the core does no I/O}
            - {pkg: net/http, desc: the core does no I/O}
            - {pkg: sync, desc: the core has no goroutines}
        downwards:
          files: ["**/internal/**", "**/pkg/backup/**", "**/pkg/dns/**", "**/pkg/gossip/**"]
          deny:
            - {pkg: github.com/etcd-pilot/etcd-pilot/pkg/agent, desc: imports point from cmd through pkg/agent and the host down to the leaves}
        leaves:
          files: ["**/internal/etcd/**", "**/internal/store/**", "**/internal/kube/**", "**/internal/pki/**", "**/internal/support/**",
                  "**/pkg/backup/**", "**/pkg/dns/**", "**/pkg/gossip/**"]
          deny:
            - {pkg: github.com/etcd-pilot/etcd-pilot/internal/host, desc: the host uses the leaves}
            - {pkg: github.com/etcd-pilot/etcd-pilot/internal/core/node, desc: only hosts know the node}
        product:
          files: ["**/internal/**", "**/pkg/**", "**/cmd/etcd-pilot/**", "!**/internal/test/**", "!$test"]
          deny:
            - {pkg: github.com/etcd-pilot/etcd-pilot/internal/test, desc: the product does not use the test rigs}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcd-pilot/etcd-pilot]
