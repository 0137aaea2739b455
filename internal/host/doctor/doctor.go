// Package doctor finds out what this host can measure, by trying, and gathers
// what will distort the figures. It sends nothing and changes nothing.
package doctor

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"os/user"
	"strconv"

	"github.com/rawlat/rawlat/internal/control/shell"
	"github.com/rawlat/rawlat/internal/host"
	"github.com/rawlat/rawlat/internal/host/sampler"
	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/sys/privilege"
	"github.com/rawlat/rawlat/internal/watch/packets"
	"github.com/rawlat/rawlat/internal/watch/sockets"
	"github.com/rawlat/rawlat/rawlat/probe"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Report is the whole examination.
type Report struct {
	Host       record.Host `json:"host"`
	Layers     []Ability   `json:"layers"`
	Stamps     []Ability   `json:"stamp_sources"`
	Watch      []Ability   `json:"watch"`
	Stages     Ability     `json:"stages"`
	Interfaces []Interface `json:"interfaces"`
	// Auto is the stamp source that a run gets unless it asks for another.
	Auto record.Source `json:"auto_stamps"`
}

// Ability is one thing that the host can or cannot do.
type Ability struct {
	Name      string      `json:"name"`
	Available bool        `json:"available"`
	Detail    string      `json:"detail,omitempty"` // why not, or on what terms
	Code      record.Code `json:"code,omitempty"`   // of why not
	Fix       string      `json:"fix,omitempty"`    // a command line
}

// Interface is the facts that a run over one interface would record.
type Interface struct {
	record.Path
	Facts []record.Fact `json:"facts"`
}

// Examine looks at the named interfaces or, if there are none, at those that are up.
func Examine(layers []probe.Layer, stamper probe.Stamper, names []string) (*Report, error) {
	r := &Report{Host: host.Describe(""), Interfaces: []Interface{}}
	if len(names) == 0 {
		names = interfacesInUse()
	}
	for _, name := range names {
		path, err := host.Link(name)
		if err != nil {
			return nil, err
		}
		r.Interfaces = append(r.Interfaces, Interface{path, host.InterfaceFacts(name)})
	}
	for _, layer := range layers {
		r.Layers = append(r.Layers, ability(string(layer.Name()), privilege.Use(func() error { return open(layer) })))
	}
	r.Stamps = []Ability{kernelStamps(stamper, r.Interfaces), socketStamps(r.Interfaces), hardwareStamps(r.Interfaces)}
	r.Auto = automatic(r.Stamps[0], r.Stamps[1])
	r.Stages = stages()
	r.Watch = []Ability{ability("sockets", sockets.Available()), ability("ebpf", packets.Available())}
	for i := range r.Watch {
		a := &r.Watch[i]
		a.Fix = "" // setcap does not help watch
		if privilege.Raised() {
			a.Available, a.Code = false, notice.SetcapCopy
			a.Detail = "a copy with capabilities from setcap runs no commands: use a plain copy"
		}
	}
	return r, nil
}

// stages tries what --stages needs.
func stages() Ability {
	return ability("--stages", privilege.Use(func() error {
		s, err := sampler.Open()
		if err == nil {
			s.Close()
		}
		return err
	}))
}

// interfacesInUse prefers those with an adapter: a container host has hundreds of others.
func interfacesInUse() []string {
	var physical, virtual []string
	links, _ := host.Links()
	for _, link := range links {
		switch attrs := link.Attrs(); {
		case attrs.Flags&net.FlagRunning == 0 || attrs.Flags&net.FlagLoopback != 0:
		case len(host.Adapters(attrs.Name)) > 0:
			physical = append(physical, attrs.Name)
		default:
			virtual = append(virtual, attrs.Name)
		}
	}
	if len(physical) > 0 {
		return physical
	}
	return virtual
}

func ability(name string, err error) Ability {
	if err == nil {
		return Ability{Name: name, Available: true}
	}
	a := Ability{Name: name, Detail: err.Error(), Code: notice.Of(err)}
	if a.Code == notice.Privilege && os.Geteuid() != 0 {
		a.Fix = setcapLine()
	}
	return a
}

// raisedCopy is where docs/reference/security.md puts the copy of rawlat that has capabilities.
const raisedCopy = "/usr/local/bin/rawlat-ebpf"

// setcapLine makes a copy for this user's group. On the installed program, the capabilities would be every user's.
func setcapLine() string {
	self, _ := os.Executable()
	group := strconv.Itoa(os.Getgid())
	if named, err := user.LookupGroupId(group); err == nil {
		group = named.Name
	}
	setcap := "sudo setcap cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw=ep " + raisedCopy
	if self == raisedCopy {
		return setcap
	}
	install := shell.Join([]string{"sudo", "install", "-m", "750", "-g", group, cmp.Or(self, "rawlat"), raisedCopy})
	return install + " && " + setcap
}

// open makes and closes one end of a flow on loopback, and never connects it.
func open(layer probe.Layer) error {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	path, err := host.Link("lo")
	if err != nil {
		return err
	}
	spec := probe.Spec{
		Role: record.Reflector, Local: loopback, Peer: loopback, Path: path,
		MaxSize: 64, Wait: record.Block, Stamps: record.SourceNone,
	}
	// The last of verbs is the datagram, which every adapter has.
	operations := probe.TraitsOf(layer).Operations
	spec.Operation = operations[len(operations)-1]
	endpoint, err := layer.Open(spec)
	if err != nil {
		return err
	}
	return endpoint.Close()
}
