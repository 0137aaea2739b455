package fabric

import (
	"slices"
	"unique"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/rawlat/record"
)

// doubtsOfNetwork are the warnings by which 01acee0 said that network might hold a host's time.
var doubtsOfNetwork = []record.Code{"unseen-queue", "unseen-driver", "ring-wait", "late-receive-stamp"}

// boundDoubtedNetwork makes network unattributed in a file with such a warning, which does not say for which pairs.
func (m *Mesh) boundDoubtedNetwork() {
	if !slices.ContainsFunc(doubtsOfNetwork, m.Has) {
		return
	}
	for _, doubt := range doubtsOfNetwork {
		m.Withdraw(doubt)
	}
	const name = "network + the hosts' queues and receiving"
	m.Note(notice.Unattributed, "Unattributed is what these stamps cannot divide ("+name+").")
	bound := func(p *Pair) {
		if p != nil && p.Typical.Network > 0 {
			p.Typical.Unattributed += p.Typical.Network
			p.Typical.Network, p.bound = 0, unique.Make(name)
		}
	}
	for _, s := range m.Series {
		for i := range s.Pairs {
			bound(&s.Pairs[i])
		}
		for _, tries := range s.alone {
			for _, try := range tries {
				bound(try)
			}
		}
	}
}
