package host

import (
	"errors"
	"io/fs"
	"math/bits"
	"slices"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ruleset is the firewall of the calling thread's network namespace.
type ruleset struct {
	nft, legacy int  // rules of nftables, and of iptables-legacy
	tracks      bool // one of the first needs conntrack, so the kernel has put that on
}

// readRuleset needs CAP_NET_ADMIN.
func readRuleset() (r ruleset, err error) {
	const header = 4 // struct nfgenmsg
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_UNSPEC, Version: nl.NFNETLINK_V0})
	err = request.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(rule []byte) bool {
		r.nft++
		r.tracks = r.tracks || needsConntrack(rule[header:])
		return true
	})
	// Rules that change while they are listed still give about their number.
	if meansNoNftables(err) || errors.Is(err, nl.ErrDumpInterrupted) {
		err = nil
	}
	ipv4, err4 := legacyRules("ip_tables_names", unix.AF_INET, unix.SOL_IP)
	ipv6, err6 := legacyRules("ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6)
	r.legacy = ipv4 + ipv6
	return r, errors.Join(err, err4, err6)
}

func needsConntrack(rule []byte) bool {
	// Those of nftables, and then the matches and targets of iptables-nft.
	users := strings.Fields("ct nat masq redir connlimit flow_offload synproxy " +
		"conntrack state connmark CONNMARK MASQUERADE SNAT DNAT REDIRECT")
	for _, expression := range attributes(unix.NFTA_LIST_ELEM, attributes(unix.NFTA_RULE_EXPRESSIONS, rule)...) {
		names := attributes(unix.NFTA_EXPR_NAME, expression)
		if len(names) == 1 && slices.Contains([]string{"match", "target"}, unix.ByteSliceToString(names[0])) {
			names = attributes(unix.NFTA_MATCH_NAME,
				attributes(unix.NFTA_EXPR_DATA, expression)...) // a target's is alike
		}
		if len(names) == 1 && slices.Contains(users, unix.ByteSliceToString(names[0])) {
			return true
		}
	}
	return false
}

// attributes returns the values of one type in some lists of netlink attributes.
func attributes(kind uint16, lists ...[]byte) (values [][]byte) {
	for _, list := range lists {
		parsed, _ := nl.ParseRouteAttr(list)
		for _, attribute := range parsed {
			if attribute.Attr.Type&nl.NLA_TYPE_MASK == kind {
				values = append(values, attribute.Value)
			}
		}
	}
	return values
}

// legacyRules counts the rules in the tables that a file of /proc/net names.
func legacyRules(file string, family, level int) (rules int, err error) {
	names, err := fs.ReadFile(machine, ownNet+file)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil || len(names) == 0 {
		return 0, err
	}
	socket, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	for name := range strings.FieldsSeq(string(names)) {
		const getInfo = 64 // IPT_SO_GET_INFO, which fills a struct ipt_getinfo
		var info struct {
			name          [32]byte
			hooks         uint32
			_             [10]uint32
			entries, size uint32
		}
		copy(info.name[:], name)
		length := uint32(unsafe.Sizeof(info))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), uintptr(level), getInfo,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&length)), 0)
		if errno != 0 {
			return 0, errno
		}
		// Each hook's policy is an entry, and so is the table's end.
		rules += int(info.entries) - bits.OnesCount32(info.hooks) - 1
	}
	return rules, nil
}
