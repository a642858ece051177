version: "2"
run:
  build-tags: [failpoints, soak]
linters:
  default: standard
  enable:
    [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, modernize, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    # The floors of docs/architecture.md: each imports only those under it. Tests may reach up for a real worker.
    # In "lax" mode, the longest prefix that matches an import decides.
    depguard:
      rules:
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          allow: [github.com/rp-dag/rp-dag/client/]
          deny:
            - {pkg: github.com/rp-dag/rp-dag/, desc: the public API imports only the packages under client}
        internal:
          files: ["${base-path}/internal/**"]
          list-mode: lax
          allow: [github.com/rp-dag/rp-dag/client/, github.com/rp-dag/rp-dag/internal/]
          deny:
            - {pkg: github.com/rp-dag/rp-dag/, desc: internal imports only itself and what lies under client}
        transport:
          files: ["${base-path}/bus/**", "${base-path}/consumer/**", "!$test"]
          list-mode: lax
          allow: [github.com/rp-dag/rp-dag/bus, github.com/rp-dag/rp-dag/client, github.com/rp-dag/rp-dag/internal/]
          deny:
            - {pkg: github.com/rp-dag/rp-dag/, desc: bus and consumer know no feed}
        feeds:
          files:
            ["${base-path}/commit/**", "${base-path}/retention/**", "${base-path}/erasure/**", "${base-path}/otlp/**", "${base-path}/triggers/**", "${base-path}/projection/**", "!$test"]
          deny:
            - {pkg: github.com/rp-dag/rp-dag/worker, desc: a feed knows nothing of the wiring}
            - {pkg: github.com/rp-dag/rp-dag/web, desc: a feed knows nothing of HTTP}
        docs:
          files: ["${base-path}/docs/**"]
          list-mode: strict
          allow: [no-code-lives-under-docs]
  exclusions:
    presets: [std-error-handling]
    rules:
      # The rig is test code, exported only so that three test packages can share it.
      - {path: ^integration/rig/, linters: [revive], text: "^exported:"}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
