export CGO_ENABLED := 0
# For every target, so that the tests and the packages share what is compiled. The commit is stamped
# below, since Go's own stamp fails in a checkout that another user owns.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -buildvcs=false

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
VERSION := 0.2.0
COMMIT := $(shell git describe --always --dirty --abbrev=12 --exclude '*' 2>/dev/null)
STAMP := github.com/rawlat/rawlat/internal/sys/version
LDFLAGS := -X $(STAMP).release=$(VERSION) -X $(STAMP).commit=$(COMMIT)

.PHONY: build lab lab-vm test race bench lint generate share install dist

# "make build TAGS=static" leaves out the verbs layer, and with it the need for glibc.
# "make build TAGS=plain" uses nothing private to Go's runtime, as on an untested release of Go.
build:
	go build -tags '$(TAGS)' -ldflags '$(LDFLAGS)' -o bin/rawlat ./cmd/rawlat

lab: build
	bin/rawlat lab --html lab.html

lab-vm: build
	scripts/lab-vm

# RAWLAT_TEST_STRICT=1 adds the slow tests, and makes a skip a failure. Most tests wait more than they
# compute, so packages run three at a time, the longest first. Those that then boot timed guests run alone,
# and so do those of --stages, whose samples would be of other tests' work too.
# They share one build of the program, in a folder that any user may read. "make lint" is what runs go vet.
LONGEST := $(addprefix github.com/rawlat/rawlat/,internal/test/acceptance internal/test/stages verbs)
OTHERS = $(filter-out $(LONGEST),$(shell go list ./...))
STRICT := $(filter 1,$(RAWLAT_TEST_STRICT))
GOTEST := go test -vet=off -count 1
test:
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && chmod 755 "$$dir" && \
	export RAWLAT_TEST_BINARY="$$dir/rawlat" && go build -ldflags=-w -o "$$RAWLAT_TEST_BINARY" ./cmd/rawlat && \
	$(GOTEST) -p 3 -timeout 20m $(if $(STRICT),,$(LONGEST)) $(OTHERS) \
	$(if $(STRICT),&& $(GOTEST) -p 1 -timeout 30m $(LONGEST))

# The packages whose tests run goroutines side by side in one process. The detector needs a C compiler.
# It is too slow for a thousand ranks, makes sync.Pool allocate, and does not see into a program that a test starts.
race:
	CGO_ENABLED=1 go test -race -vet=off -p 1 -count 1 -skip 'Thousand|NoAllocation|StaticBuild|LabRuns' $(TESTFLAGS) \
		./rawlat ./internal/session/... ./verbs ./internal/socket/... ./internal/mesh ./internal/mesh/rendezvous ./internal/watch

# A BenchmarkTarget fails on a missed target. A BenchmarkFigure gives a figure that has none.
bench:
	go test -p 1 -run '^$$' -bench 'Target|Figure' -v -benchtime 1x -timeout 2h ./...

# The linter caches a finding with its file's full path, and looks there for a nolint comment even from
# another checkout, after the first is gone. So each checkout has its own cache.
lint:
	go vet ./...
	go vet -tags static,manual,plain,record ./cmd/... ./verbs/... ./internal/sys/... ./internal/test/compat
	GOLANGCI_LINT_CACHE="$${XDG_CACHE_HOME:-$$HOME/.cache}/golangci-lint$$PWD" golangci-lint run

generate:
	go generate ./...

# What goes under PREFIX/share: man pages, completions and the manual.
share:
	rm -rf bin/share
	mkdir -p $(addprefix bin/share/,man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d doc/rawlat)
	go build -tags manual -ldflags '$(LDFLAGS)' -o bin/manual ./cmd/rawlat
	bin/manual manual bin/share/man/man1
	gzip -9n bin/share/man/man1/*.1
	bin/manual completion bash >bin/share/bash-completion/completions/rawlat
	bin/manual completion zsh >bin/share/zsh/site-functions/_rawlat
	bin/manual completion fish >bin/share/fish/vendor_completions.d/rawlat.fish
	cp -R README.md CHANGELOG.md LICENSE docs bin/share/doc/rawlat/
	rm bin/manual

install: build share
	install -D -m 755 bin/rawlat '$(DESTDIR)$(PREFIX)/bin/rawlat'
	find bin/share -type f -printf '%P\n' | xargs -I{} install -D -m 644 bin/share/{} '$(DESTDIR)$(PREFIX)/share/{}'

dist: share
	VERSION=$(VERSION) LDFLAGS='$(LDFLAGS)' packaging/dist $(ARCHES)
