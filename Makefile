export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true
# One way of building for everything, so that tests, linter and release share what is compiled.
export GOFLAGS := $(GOFLAGS) -trimpath

VERSION ?= $(patsubst v%,%,$(shell git describe --tags --dirty --match 'v*' 2>/dev/null || echo 0.0.0-dev))
ARCH ?= $(shell go env GOARCH)
CA_ROOTS ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt))

etcd = $(foreach v,$(1),.cache/etcd/$(v)/etcd)
ETCD2 := $(call etcd,2.3.8)
ETCDS := $(ETCD2) $(call etcd,3.1.12 3.2.21 3.3.15 3.4.16 3.5.36 3.6.17)
# The first release, which test/release runs beside today's program.
RELEASED := .cache/release/74952f97cd2a29e64ae76599e20bc5567b2c9e0a/etcd-pilot
FULL_TOOLS := $(ETCDS) $(RELEASED) $(addprefix .cache/bin/,weed fake-gcs-server azurite-blob moto_server etcdutl etcd-3.5.19 kube-apiserver kube-controller-manager kubectl kubernetes-1.9.8)
# The end-to-end tests mostly wait, so more of them run at once than there are cores. "make lint" runs go vet.
TEST := go test -count=1 -parallel 4 -vet=off

.PHONY: build demo test test-full test-outside test-vm race race-short sim fuzz fuzz-short chaos bench lint generate release-samples image dist tools clean FORCE

build:
	go build -o bin/etcd-pilot ./cmd/etcd-pilot

demo: build $(ETCD2)
	go build -o bin/demo ./cmd/demo
	bin/demo $(DEMO_FLAGS)

test: build $(ETCD2)
	$(TEST) -p 2 -timeout 15m ./...

# The simulator is the same as in "make test", and the end-to-end tests need the machine to themselves.
test-full: build $(FULL_TOOLS) dist image
	PILOT_TEST_FULL=1 $(TEST) -p 2 -timeout 15m $$(go list ./... | grep -Ev '/test/(e2e|sim)$$')
	PILOT_TEST_FULL=1 $(TEST) -timeout 40m ./test/e2e

test-outside:
	mkdir -p bin/outside
	cp test/outside/go.mod go.sum bin/outside
	cd test/outside && $(TEST) -mod=mod -modfile $(CURDIR)/bin/outside/go.mod .

test-vm: $(call etcd,2.3.8 3.6.17) .cache/bin/moto_server .cache/bin/kube-apiserver .cache/bin/kubectl .cache/guest/root.img .cache/bin/nfpm image
	rm -f dist/*_amd64.deb
	ARCH=amd64 VERSION=$(VERSION) .cache/bin/nfpm package --config images/nfpm.yaml --packager deb --target dist
	PILOT_TEST_FULL=1 go test -count=1 -timeout 90m -v ./test/vm -vm $(VM_FLAGS)

# The packages whose code or tests start goroutines.
CONCURRENT = $(shell grep -rlE '^\s*go [a-z]|\.Go\b' --include='*.go' cmd internal pkg | xargs -n 1 dirname | sort -u | sed 's|^|./|')

bin/race/etcd-pilot: FORCE
	CGO_ENABLED=1 go build -race -o $@ ./cmd/etcd-pilot

race: bin/race/etcd-pilot $(ETCD2)
	CGO_ENABLED=1 PILOT_TEST_PROGRAM=$(CURDIR)/$< go test -race -count=1 -vet=off -p 1 -timeout 30m $(CONCURRENT) ./test/e2e

# Of the end-to-end tests, the race detector here sees one switchover with its rollback, and only in the agents.
# That stands for the tests of pkg/agent and pkg/backup too, which take minutes with it.
race-short: bin/race/etcd-pilot $(ETCD2)
	CGO_ENABLED=1 $(TEST) -race -p 2 -timeout 15m $(filter-out ./pkg/agent ./pkg/backup,$(CONCURRENT))
	PILOT_TEST_PROGRAM=$(CURDIR)/$< $(TEST) ./test/e2e -run '^TestSwitchoverAndRollback$$'

sim:
	go test -count=1 -timeout 2h -v ./test/sim -run Histories -histories $(or $(HISTORIES),100000)

fuzz:
	@scripts/fuzz $(or $(FUZZ_TIME),20s)

fuzz-short:
	@scripts/fuzz --short 2000x

chaos: build $(ETCDS)
	go build -o bin/chaos ./test/chaos
	bin/chaos $(CHAOS_FLAGS)

bench: build $(ETCDS) .cache/bin/etcdutl .cache/bin/kube-apiserver
	go run ./test/bench $(BENCH_FLAGS)

lint: .cache/bin/golangci-lint
	go vet ./...
	.cache/bin/golangci-lint run --allow-serial-runners
	cd tools/image && go vet ./... && $(CURDIR)/.cache/bin/golangci-lint run --allow-serial-runners

# The reference, the unit and the pod are written from the code; "make test" fails if they are behind.
generate:
	go test ./cmd/etcd-pilot -run Generated -update

# The first release writes test/release/testdata again.
release-samples: build $(RELEASED) $(call etcd,2.3.8 3.5.36 3.6.17)
	PILOT_TEST_FULL=1 $(TEST) ./test/release -run '^TestRecord' -update

dist/etcd-pilot-linux-%: FORCE
	GOOS=linux GOARCH=$* go build -ldflags '-s -w -X main.release=$(VERSION)' -o $@ ./cmd/etcd-pilot

image: dist/etcd-pilot-linux-$(ARCH)
	rm -rf dist/image
	go build -C tools/image -o $(CURDIR)/bin/image .
	bin/image -binary $< -arch $(ARCH) -roots '$(CA_ROOTS)' -tag $(VERSION) -out dist/image

dist: dist/etcd-pilot-linux-amd64 dist/etcd-pilot-linux-arm64 .cache/bin/nfpm
	rm -f dist/*.deb dist/*.rpm
	for arch in amd64 arm64; do for kind in deb rpm; do \
	  ARCH=$$arch VERSION=$(VERSION) .cache/bin/nfpm package --config images/nfpm.yaml --packager $$kind --target dist || exit; \
	done; done
	cd dist && sha256sum etcd-pilot* > SHA256SUMS

tools: $(FULL_TOOLS) .cache/bin/golangci-lint .cache/bin/nfpm

clean:
	rm -rf bin dist

.cache/guest/root.img:
	@test/vm/build-guest $(CURDIR)/.cache/guest
.cache/etcd/%/etcd:
	@scripts/tool etcd $*
.cache/release/%/etcd-pilot:
	@scripts/tool release $*
.cache/bin/etcdutl:
	@scripts/tool go etcdutl go.etcd.io/etcd/etcdutl/v3@v3.6.17
.cache/bin/etcd-3.5.19:
	@scripts/tool go etcd-3.5.19 go.etcd.io/etcd/server/v3@v3.5.19
.cache/bin/nfpm:
	@scripts/tool go nfpm github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
.cache/bin/fake-gcs-server:
	@scripts/tool beside fake-gcs-server github.com/fsouza/fake-gcs-server@v1.56.1
.cache/bin/azurite-blob:
	@scripts/tool npm azurite-blob azurite@3.37.0
.cache/bin/weed:
	@scripts/tool conda weed seaweedfs=4.18
.cache/bin/kube-apiserver:
	@scripts/tool conda kube-apiserver kubernetes-server=1.34
.cache/bin/kube-controller-manager: | .cache/bin/kube-apiserver
	@ln -sf ../conda/kube-apiserver/bin/kube-controller-manager $@
.cache/bin/kubectl:
	@scripts/tool conda kubectl kubernetes-client=1.34
.cache/bin/kubernetes-1.9.8:
	@scripts/tool programs kubernetes-1.9.8 kubernetes=1.9.8
.cache/bin/moto_server:
	@scripts/tool conda moto_server moto flask flask-cors
.cache/bin/golangci-lint:
	@scripts/tool conda golangci-lint golangci-lint=2.12.2
