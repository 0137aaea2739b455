export CGO_ENABLED := 0

PREFIX ?= /usr/local
COMMIT := $(shell git describe --always --dirty --abbrev=12 --exclude '*' 2>/dev/null)
LDFLAGS := -X github.com/rawlat/rawlat/internal/version.commit=$(COMMIT)

.PHONY: build lab lab-vm test bench lint generate install

build:
	go build -ldflags '$(LDFLAGS)' -o bin/rawlat ./cmd/rawlat

lab: build
	bin/rawlat lab --html lab.html

lab-vm: build
	scripts/lab-vm

# One package at a time: tests that pin and spin must not share cores.
test:
	go test -p 1 -count 1 -timeout 15m ./...

bench:
	go test -p 1 -run '^$$' -bench Target -benchtime 1x -timeout 2h ./...

lint:
	go vet ./...
	golangci-lint run

generate:
	go generate ./...

install: build
	install -D -m 755 bin/rawlat $(DESTDIR)$(PREFIX)/bin/rawlat
