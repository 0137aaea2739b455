package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rawlat/rawlat/internal/lab/netlab"
	"github.com/rawlat/rawlat/internal/test/rig"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/internal/trace/turns"
)

// TestKernelTraces also runs in the guests, whose kernels need other hooks. nginx
// sends a file with sendfile, which on the oldest takes a way of its own.
func TestKernelTraces(t *testing.T) {
	testenv.Program(t, "curl")
	n, dir := rig.New(t, netlab.Direct, false), rig.OpenDir(t)
	const requests, size = 30, 30_000
	rig.Must(t, os.WriteFile(filepath.Join(dir, "file"), make([]byte, size), 0o644))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(`daemon off; master_process off; pid nginx.pid;
		error_log stderr notice; events {} http { access_log off; sendfile on; server { listen 7080; root .; }
		client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t; }`), 0o644))
	server := rig.Start(t, n.Reflector, rig.Rawlat(t, "trace --port 7080")).Await("Tracing")
	rig.Start(t, n.Reflector, rig.Command(t, "nginx -e stderr -c nginx.conf -p", dir)).Await("getrlimit")
	client := rig.Start(t, n.Prober, rig.Rawlat(t, "trace -- curl -sSf --noproxy * -o /dev/null",
		fmt.Sprintf("http://%s:7080/file?[1-%d]", n.ReflectorAddress, requests))).Expect(0)
	server.Send(syscall.SIGINT)
	trace, err := turns.Open(client.File(), server.Expect(0).File())
	rig.Must(t, err)
	result, err := trace.Summarize()
	rig.Must(t, err)
	if len(result.Series) != 1 {
		t.Fatalf("%d series; %s", len(result.Series), strings.Join(append(result.Warnings, result.Notes...), "\n"))
	}
	if s := result.Series[0]; s.Sent != requests || s.Size < size || *s.JoinedShare != 1 || len(s.Segments) != 10 || s.StampedShare != 1 {
		t.Errorf("%d turns of %d bytes, %v joined, %d segments", s.Sent, s.Size, *s.JoinedShare, len(s.Segments))
	}
}
