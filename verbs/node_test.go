//go:build !static

package verbs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/rdma/ibv"
)

// adapter is a device of a made-up node, as both sysfs and the stand-in show it.
type adapter struct {
	name, bus    string
	transport    int
	down, bridge bool
	gigabits     int
	lid, manager int
	ip           int // the last byte of a RoCE port's address
	fabric       int
	slower       time.Duration
	keys         []string
	cpus         string
}

const iWARPTransport, efaTransport = 1, 4

// cluster is hosts whose stand-ins share a wire.
type cluster struct {
	t       *testing.T
	dir     string
	library []byte
	guids   int
}

func newCluster(t *testing.T, library string) *cluster {
	content, err := os.ReadFile(library)
	must(t, err)
	// The stand-in has little room for a path, and a test's own folder is named after the test.
	dir, err := os.MkdirTemp("", "rdma")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	c := &cluster{t: t, dir: dir, library: content}
	c.write("wire.so", string(content))
	return c
}

func (c *cluster) write(path, content string) {
	path = filepath.Join(c.dir, path)
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(c.t, os.WriteFile(path, []byte(content), 0o755))
}

// node makes a host, and returns the Config of its layer.
func (c *cluster) node(name string, adapters []adapter) Config {
	var models strings.Builder
	for _, a := range adapters {
		c.guids++
		state := map[bool]ibv.PortState{false: ibv.PortActive, true: 1}[a.down]
		fmt.Fprintln(&models, a.name, a.transport, state, a.lid, a.manager, c.guids, a.ip, a.fabric, int(a.slower))
		files := map[string]string{
			"device/uevent": "DRIVER=mlx5_core\nPCI_SLOT_NAME=" + a.bus, "device/numa_node": "0",
			"device/local_cpulist": cmp.Or(a.cpus, host.FormatCPUs(cpu.Allowed())),
			"ports/1/rate":         fmt.Sprint(a.gigabits, " Gb/sec (4X)"), "ports/1/pkeys/0": "0xffff",
			"ports/1/counters/symbol_error": "3", "ports/1/hw_counters/local_ack_timeout_err": "0",
			"ports/1/hw_counters/rx_write_requests": "0",
		}
		for i, key := range a.keys {
			files[fmt.Sprint("ports/1/pkeys/", i)] = key
		}
		if a.bridge {
			files["device/vpd"] = "\x90VA\x0fMLX:SMDL=SW_MNG"
		}
		for path, content := range files {
			c.write(filepath.Join(name, "infiniband", a.name, path), content+"\n")
		}
	}
	c.write(name+"/models", models.String())
	c.write(name+"/libibverbs.so", string(c.library))
	return Config{library: filepath.Join(c.dir, name, "libibverbs.so")}
}

// hgx returns the adapters of a GPU node: two bridges to its NVSwitches, which come first by name, a RoCE management
// NIC, a storage fabric, a port with no cable, and eight rails that are not joined, mlx5_5 to mlx5_12.
func hgx(node int) []adapter {
	all := []adapter{
		{gigabits: 100, lid: 1, manager: 1, fabric: 100 + node, bridge: true},
		{gigabits: 100, lid: 2, manager: 1, fabric: 100 + node, bridge: true},
		{gigabits: 25, ip: node, fabric: 20},
		{gigabits: 200, lid: 10 + node, manager: 7, fabric: 21},
		{gigabits: 10, lid: 0xffff, down: true},
	}
	for rail := range 8 {
		all = append(all, adapter{gigabits: 800, lid: 20*node + rail, manager: 3, fabric: 1 + rail})
	}
	for i := range all {
		all[i].name, all[i].bus = fmt.Sprint("mlx5_", i), fmt.Sprintf("0000:%02x:00.0", 16*i)
	}
	return all
}

// keepCounting makes a counter move until the test ends.
func (c *cluster) keepCounting(node, device, counter string) {
	path, done := filepath.Join(c.dir, node, "infiniband", device, "ports/1", counter), make(chan struct{})
	// Every reader of a pipe gets the next number, however short its batch and however busy the machine.
	must(c.t, os.Remove(path))
	must(c.t, unix.Mkfifo(path, 0o600))
	go func() {
		defer close(done)
		for n := 0; c.t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			if pipe, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0); err == nil {
				n += 5
				// The next reader must not share this pipe.
				_ = os.Remove(path + ".next")
				_ = unix.Mkfifo(path+".next", 0o600)
				_ = os.Rename(path+".next", path)
				_, _ = fmt.Fprintln(pipe, n)
				_ = pipe.Close()
			}
		}
	}()
	c.t.Cleanup(func() { <-done })
}
