package findings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/rawlat/record"
)

// Verdict says whether the payload went where it was expected.
type Verdict string

// The verdicts.
const (
	Expected     Verdict = "expected"
	Unexpected   Verdict = "unexpected"
	Inconclusive Verdict = "inconclusive"
)

// Payload is where the job's bytes went, its launcher's apart.
type Payload struct {
	Paths []Path `json:"paths"` // largest first, without those that carried only set-up
	// SharedMemory means that there are signs of it and that no link carried more than set-up.
	SharedMemory bool `json:"shared_memory"`
	// Complete means that what could not be counted is too little to matter.
	Complete bool `json:"complete"`
}

// Path is one interface or RDMA device that carried payload.
type Path struct {
	Via       string            `json:"via"`
	Protocols []record.Protocol `json:"protocols"`
	Share     float64           `json:"share"`
	Evidence  record.Evidence   `json:"evidence"` // of its largest transfer
	Link      Link              `json:"-"`

	weight, largest float64
}

const (
	// Libraries greet each other on links that they go on not to use, and RDMA programs swap addresses over TCP.
	setUpPerPeer = 4096
	minPacket    = 64 // what a packet weighs where only packets are counted
)

// atLeast and atMost bound the payload bytes of the job in a transfer.
func atLeast(t record.Transfer) float64 {
	if t.Launcher || t.Evidence == record.Unknown || t.Via == "" {
		return 0
	}
	return Counted(t)
}

func atMost(t record.Transfer) float64 {
	if t.Launcher {
		return 0
	}
	return max(Counted(t), float64(t.AtMost))
}

// Counted returns the bytes of a transfer, or the least that its packets weigh.
func Counted(t record.Transfer) float64 {
	return max(float64(t.Bytes.Total()), minPacket*float64(t.Packets.Total()))
}

// route is the traffic of one host by one link. RDMA rows are views of the same traffic, so they do not add.
type route struct {
	host        *Host
	link        Link
	least, most float64
	transfers   []record.Transfer
}

func (j *Job) routes() []*route {
	var routes []*route
	for _, h := range j.Hosts {
		byVia := map[string]*route{}
		for _, t := range h.Transfers {
			r := byVia[t.Via]
			if r == nil {
				r = &route{host: h, link: h.Link(t.Via)}
				byVia[t.Via], routes = r, append(routes, r)
			}
			r.transfers = append(r.transfers, t)
			if t.Protocol == record.ProtocolRDMA {
				r.least, r.most = max(r.least, atLeast(t)), max(r.most, atMost(t))
			} else {
				r.least, r.most = r.least+atLeast(t), r.most+atMost(t)
			}
		}
	}
	return routes
}

// setUpBytes is how many bytes the watched processes may spend on greetings.
func (j *Job) setUpBytes() float64 {
	processes := 0
	for _, h := range j.Hosts {
		processes += max(1, len(h.parts), h.localRanks())
	}
	return setUpPerPeer * float64(max(1, processes))
}

// negligible reports whether some bytes are too few to count beside the others.
func (j *Job) negligible(some, others float64) bool {
	total := some + others
	return some <= max(total/100, min(j.setUp, total/4))
}

// weigh sets Payload: which links carried it, and whether what was not counted could change that.
func (j *Job) weigh() {
	j.setUp = j.setUpBytes()
	var least, most float64
	paths := []Path{}
	for _, r := range j.routes() {
		least, most = least+r.least, most+r.most
		i := slices.IndexFunc(paths, func(p Path) bool { return p.Via == r.link.Name })
		if i < 0 {
			i, paths = len(paths), append(paths, Path{Via: r.link.Name, Link: r.link})
		}
		path := &paths[i]
		path.weight += r.least
		for _, t := range r.transfers {
			if atLeast(t) > 0 && !slices.Contains(path.Protocols, t.Protocol) {
				path.Protocols = append(path.Protocols, t.Protocol)
			}
			if atLeast(t) > path.largest {
				path.largest, path.Evidence = atLeast(t), t.Evidence
			}
		}
	}
	doubt := 0.0
	for _, r := range j.routes() {
		if j.negligible(r.least, least-r.least) {
			doubt += r.most - r.least
		}
	}
	oneMachine := j.wholeOnOneHost() || len(j.common) > 0 && !j.Partial
	j.Payload.SharedMemory = j.MapsSharedMemory() && most <= j.setUp && oneMachine

	slices.SortStableFunc(paths, func(a, b Path) int { return cmp.Compare(b.weight, a.weight) })
	j.Payload.Paths = []Path{}
	for i, path := range paths {
		if !j.Payload.SharedMemory && path.weight > 0 && (i == 0 || !j.negligible(path.weight, least-path.weight)) {
			path.Share = path.weight / least
			j.Payload.Paths = append(j.Payload.Paths, path)
		}
	}
	j.Payload.Complete = j.Payload.SharedMemory || !j.Partial && j.negligible(doubt, least) && !j.memoryMayOutweigh()
}

// MapsSharedMemory reports whether any host shows signs of it.
func (j *Job) MapsSharedMemory() bool {
	return slices.ContainsFunc(j.Hosts, func(h *Host) bool { return h.SharedMemory != nil })
}

// wholeOnOneHost reports whether all ranks are known to be on one host. If not, idle links
// prove nothing: the ranks that communicate may be ones that were not watched.
func (j *Job) wholeOnOneHost() bool {
	if j.Rank != nil {
		return j.Rank.Local == j.Rank.Size
	}
	return len(j.Hosts) == 1 && !j.Partial && !j.hasUnseenRanks()
}

// judge gives a verdict only if it holds wherever the uncounted bytes went.
func (j *Job) judge() {
	if len(j.Expect) == 0 {
		return
	}
	var hereLeast, hereMost, elsewhereLeast, elsewhereMost float64
	for _, r := range j.routes() {
		surely, perhaps := j.expects(r.host, r.link, map[string]bool{})
		if surely {
			hereLeast += r.least
		} else {
			elsewhereMost += r.most
		}
		if perhaps {
			hereMost += r.most
		} else {
			elsewhereLeast += r.least
		}
	}
	switch {
	case j.Payload.SharedMemory:
		j.Verdict = Unexpected
	case j.MapsSharedMemory() && hereLeast+elsewhereLeast <= j.setUp: // what was counted may be greetings alone
		j.Verdict = Inconclusive
	case !j.negligible(elsewhereLeast, hereMost):
		j.Verdict = Unexpected
	case hereLeast > 0 && j.negligible(elsewhereMost, hereLeast) && !j.Partial && !j.memoryMayOutweigh() &&
		j.stillRunning() == nil:
		j.Verdict = Expected
	default:
		j.Verdict = Inconclusive
	}
}

// expects reports whether a link is an expected one, or a VLAN or bond over
// such. RDMA on an expected interface is not: that is RoCE in place of TCP.
func (j *Job) expects(h *Host, link Link, visited map[string]bool) (surely, perhaps bool) {
	switch {
	case slices.Contains(j.Expect, link.Name):
		return true, true
	case link.Name == "" || visited[link.Name]: // a file may describe a loop
		return false, true
	case link.RDMA:
		return false, false
	}
	visited[link.Name], surely = true, len(link.Over) > 0
	for _, name := range link.Over {
		all, some := j.expects(h, h.Link(name), visited)
		surely, perhaps = surely && all, perhaps || some
	}
	return surely, perhaps
}

// memoryMayOutweigh reports whether an MPI library had shared memory between all
// the ranks. It then sends their messages that way, so bytes on an outward link may be a small part.
func (j *Job) memoryMayOutweigh() bool {
	return j.wholeOnOneHost() && slices.ContainsFunc(j.Hosts, func(h *Host) bool {
		return h.SharedMemory != nil && slices.ContainsFunc(h.SharedMemory.Files, isMPIs)
	}) && !slices.ContainsFunc(j.Payload.Paths, func(p Path) bool { return p.Link.Loopback || p.Link.RDMA })
}

// Sentence words a verdict on the expected links.
func (v Verdict) Sentence(expect []string) string {
	return "expected " + strings.Join(expect, ", ") + ": " + map[Verdict]string{
		Expected: "yes", Unexpected: "NO, payload went elsewhere", Inconclusive: "the evidence cannot tell",
	}[v]
}
