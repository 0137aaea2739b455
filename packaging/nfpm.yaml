name: rawlat
version: ${VERSION}
arch: ${ARCH}
section: net
maintainer: The rawlat authors
license: MIT
description: |
  network latency lab
  Measures one exchange at raw Ethernet, UDP, TCP, TCP handshake and RDMA verbs
  level, and splits its latency into network, kernel stack and userspace.
contents:
  - src: dist/stage/bin/rawlat
    dst: /usr/bin/rawlat
  - src: dist/stage/share/man/man1/*
    dst: /usr/share/man/man1/
  - src: dist/stage/share/doc/rawlat
    dst: /usr/share/doc/rawlat
    type: tree
  - src: dist/stage/share/bash-completion/completions/rawlat
    dst: /usr/share/bash-completion/completions/rawlat
  - src: dist/stage/share/fish/vendor_completions.d/rawlat.fish
    dst: /usr/share/fish/vendor_completions.d/rawlat.fish
  - src: dist/stage/share/zsh/site-functions/_rawlat
    dst: /usr/share/zsh/vendor-completions/_rawlat
    packager: deb
  - src: dist/stage/share/zsh/site-functions/_rawlat
    dst: /usr/share/zsh/site-functions/_rawlat
    packager: rpm
  # No script enables it.
  - src: packaging/rawlat.service
    dst: /usr/lib/systemd/system/rawlat.service
    file_info: {mode: 0644}
overrides:
  deb:
    depends: [libc6]
    suggests: [libibverbs1, ibverbs-providers, openssh-client]
  rpm:
    depends: [glibc]
    suggests: [libibverbs, openssh-clients]
