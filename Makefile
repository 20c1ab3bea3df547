export CGO_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true

etcd = $(foreach v,$(1),.cache/etcd/$(v)/etcd)
ETCD2 := $(call etcd,2.3.8)
FULL_TOOLS := $(ETCD2) $(call etcd,3.1.12 3.2.21 3.3.15 3.4.16 3.5.36 3.6.17) .cache/bin/weed .cache/bin/moto_server .cache/bin/etcdutl

.PHONY: build demo test test-full bench lint tools clean

build:
	go build -o bin/etcd-pilot ./cmd/etcd-pilot

demo: build $(ETCD2)
	go build -o bin/demo ./cmd/demo
	bin/demo $(DEMO_FLAGS)

test: build $(ETCD2)
	go test -timeout 15m ./...

test-full: build $(FULL_TOOLS)
	PILOT_TEST_FULL=1 go test -timeout 25m ./...

bench: build $(ETCD2) $(call etcd,3.6.17)
	go run ./test/bench $(BENCH_FLAGS)

lint: .cache/bin/golangci-lint
	go vet ./...
	.cache/bin/golangci-lint run --allow-serial-runners

tools: $(FULL_TOOLS) .cache/bin/golangci-lint

clean:
	rm -rf bin dist

.cache/etcd/%/etcd:
	@scripts/tool etcd $*
.cache/bin/etcdutl:
	@scripts/tool go etcdutl go.etcd.io/etcd/etcdutl/v3@v3.6.17
.cache/bin/weed:
	@scripts/tool conda weed seaweedfs=4.18
.cache/bin/moto_server:
	@scripts/tool conda moto_server moto flask flask-cors
.cache/bin/golangci-lint:
	@scripts/tool conda golangci-lint golangci-lint=2.12.2
