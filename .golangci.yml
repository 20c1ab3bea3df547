version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, exhaustive, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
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
        pure:
          files: ["**/internal/core/cluster/*.go", "**/internal/core/plan/*.go", "!$test"]
          deny:
            - {pkg: os, desc: the vocabulary and the planner do no I/O}
            - {pkg: context, desc: the vocabulary and the planner do no I/O}
            - {pkg: net/http, desc: the vocabulary and the planner do no I/O}
        downwards:
          files: ["**/internal/**", "**/pkg/backup/**", "**/pkg/dns/**", "**/pkg/gossip/**"]
          deny:
            - {pkg: github.com/etcd-pilot/etcd-pilot/pkg/agent, desc: imports point from cmd through pkg/agent down to the leaves}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcd-pilot/etcd-pilot]
