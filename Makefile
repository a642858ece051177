# Tools that the machine lacks are fetched into .tools, which git ignores.
export PATH := $(PATH):$(CURDIR)/.tools/bin

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
BUILD    = CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X github.com/rp-dag/rp-dag/internal/version.stamped=$(VERSION)"
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
TESTFLAGS ?=
BENCH ?= .

SDK = sdk/typescript
SDK_SOURCES = $(filter-out %/generated.ts,$(wildcard $(SDK)/*.json $(SDK)/src/* $(SDK)/scripts/* $(SDK)/test/*.ts $(SDK)/bench/*)) \
	docs/schemas/openapi.json $(wildcard docs/*.md)
HAVE_NODE = $(shell PATH="$(PATH)"; command -v node >/dev/null && command -v npm)

.PHONY: run build sdk lint-sdk test test-older-valkey test-older-postgres test-alerts lint bench bench-peers soak fuzz dist clean servers

run: build ## Start the demo
	bin/rp-dag demo

build: ## Build bin/rp-dag
	$(BUILD) -o bin/rp-dag ./cmd/rp-dag

sdk: $(SDK)/build/stamp ## Build the TypeScript SDK, and compile its tests and the manual's examples

$(SDK)/node_modules/.package-lock.json: $(SDK)/package-lock.json
	cd $(SDK) && npm ci --ignore-scripts --no-audit --no-fund

$(SDK)/build/stamp: $(SDK)/node_modules/.package-lock.json $(SDK_SOURCES)
	cd $(SDK) && rm -rf dist build && npm run --silent build && npm run --silent build:tests && touch build/stamp

test: servers $(if $(HAVE_NODE),sdk) ## Run every test, on real NATS, Valkey and PostgreSQL; TESTFLAGS=-race adds the race detector
	$(if $(HAVE_NODE),,@echo "Node and npm are not installed, so the TypeScript SDK's tests are skipped.")
	go test -timeout 50m $(TESTFLAGS) ./...

test-older-valkey: ## Run the log's tests on a Redis or Valkey before 9.1, which is read in another way
	@.ci/need valkey-older
	RPDAG_TEST_VALKEY=valkey-older go test -timeout 30m $(TESTFLAGS) ./commit/... ./internal/valkeyconn
	RPDAG_TEST_VALKEY=valkey-older go test -timeout 30m $(TESTFLAGS) ./client ./integration -run 'Commit|Record(er|ed)|Recover|Replay'

test-older-postgres: servers ## Run the tests of 'dict sync' on PostgreSQL 10, the oldest with logical replication
	@.ci/need postgres-10
	RPDAG_TEST_POSTGRES=postgres-10 go test -timeout 30m $(TESTFLAGS) ./integration ./integration/chaos -run Postgres

test-alerts: ## Check the alert rules, and run their unit tests
	@.ci/need promtool
	@PATH="$(PATH)" promtool check rules --lint-fatal docs/monitoring/alerts.yml
	@PATH="$(PATH)" promtool test rules docs/monitoring/alerts_test.yml

# The linter's cache is this checkout's own: a shared one answers with another checkout's paths, which no exclusion matches.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint: ## Run go vet and golangci-lint, tests included
	@.ci/need golangci-lint
	go vet ./...
	@PATH="$(PATH)" golangci-lint run

lint-sdk: sdk ## Run eslint on the TypeScript SDK, tests included
	cd $(SDK) && npm run --silent lint

bench: servers ## Run the benchmarks; BENCH=Drain picks some
	@.ci/need valkey-older
	go test ./integration/bench -run '^$$' -bench '$(BENCH)' -skip Peer -benchtime 1x -timeout 90m

bench-peers: servers ## Compare with Jaeger and VictoriaLogs; RPDAG_BENCH_ENTRIES=1000000 sets the sizes
	@.ci/need jaeger-all-in-one
	@.ci/need victoria-logs
	go test ./integration/bench -run '^$$' -bench Peer -benchtime 1x -timeout 120m

soak: servers ## Kill the worker 1,000 times, then saturate it for ten minutes
	go test ./integration/chaos -tags soak -run Soak -v -timeout 120m

fuzz: ## Run each fuzz target for 30 seconds
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime 30s || exit 1; \
	done

dist: ## Build release archives in dist/
	@set -e; rm -rf dist; for platform in $(PLATFORMS); do \
		name=rp-dag-$(VERSION)-$$(echo $$platform | tr / -); \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -o dist/$$name/rp-dag ./cmd/rp-dag; \
		cp -RL README.md CONTRIBUTING.md CHANGELOG.md docs dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; echo dist/$$name.tar.gz; \
	done

clean: ## Remove what the other targets made
	rm -rf bin dist .tools $(addprefix $(SDK)/,node_modules dist build src/generated.ts test/manual)

servers:
	@.ci/need valkey-server
	@.ci/need postgres
