package sampler

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rawlat/rawlat/internal/host/cpu"
	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

func TestSymbols(t *testing.T) {
	functions, err := readSymbols(strings.NewReader(`0000000000000000 A fixed_percpu_data
ffffffff81000100 T __pfx_tcp_sendmsg
ffffffff81000110 T tcp_sendmsg
ffffffffc0a01000 t nft_do_chain	[nf_tables]
ffffffff81000200 t ip_rcv_core.isra.0
ffffffff81000300 D init_net
ffffffffc0b00000 t bpf_prog_b42b2e5da80ed20e_hold_it	[bpf]
ffffffffc0b00400 t bpf_prog_6deef7357e7b4530	[bpf]
`))
	if err != nil {
		t.Fatal(err)
	}
	s := symbols{functions: functions, programs: table{{0xffffffffc0b00100, 0xffffffffc0b00200, "newer [bpf]"}}}
	for address, want := range map[uint64]string{
		0x1000:             record.UnknownFunction,
		0xffffffff81000110: "tcp_sendmsg",
		0xffffffff810001ff: "tcp_sendmsg",
		0xffffffff81000200: "ip_rcv_core.isra.0",
		0xffffffff91000000: record.UnknownFunction,
		0xffffffffc0a01010: "nft_do_chain [nf_tables]",
		0xffffffffc0b00010: "hold_it [bpf]",
		0xffffffffc0b00110: "newer [bpf]",
		0xffffffffc0b00410: "unnamed [bpf]",
	} {
		if got := s.name(address); got != want {
			t.Errorf("%x is in %q, want %q", address, got, want)
		}
	}
}

// sampleCalls samples a thread that makes one system call over and over.
func sampleCalls(t *testing.T, s *Sampler, expected, lasting time.Duration) (*record.Samples, []record.Sample) {
	t.Helper()
	core := cpu.Allowed()[0]
	var coded *record.Samples
	err := cpu.On(core, func() error {
		if err := s.Start(Order{CPUs: []int{core}, Expected: expected}); err != nil {
			return err
		}
		var name unix.Utsname
		for began := time.Now(); time.Since(began) < lasting; {
			_ = unix.Uname(&name)
		}
		coded = s.Stop().Samples([]Stretch{{From: 1, To: math.MaxInt64}}, []int{-1, -1, -1, unix.Gettid()})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	samples, err := coded.Decode()
	if err != nil {
		t.Fatal(err)
	}
	return coded, samples
}

func open(t *testing.T) *Sampler {
	testenv.Root(t)
	s, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func TestNamesWhatAThreadCalls(t *testing.T) {
	coded, samples := sampleCalls(t, open(t), time.Second, 200*time.Millisecond)
	inUname := func(sample record.Sample) bool {
		for call := sample.Call; call != nil && sample.Pair == 3; call = call.Caller {
			if strings.HasSuffix(call.Function, "sys_newuname") {
				return true
			}
		}
		return false
	}
	if !slices.ContainsFunc(samples, inUname) || coded.Lost != 0 {
		t.Errorf("none of %d samples is of this thread in uname, or %d were lost", len(samples), coded.Lost)
	}
	t.Logf("%d samples; timers %v, cost %v", len(samples), coded.Timers, coded.Cost)
}

func TestCountsWhatAFullRingLoses(t *testing.T) {
	s := open(t)
	core := cpu.Allowed()[0]
	small, err := s.openRing(core, smallestRing)
	if err != nil {
		t.Fatal(err)
	}
	s.rings[core] = []*ring{small}
	// Even samples without a chain fill the ring in this time.
	const smallestSample = 32
	lasting := 2 * smallestRing / smallestSample * timersPerCPU * max(shortestGap, Densest*s.cost)
	coded, samples := sampleCalls(t, s, 0, lasting)
	covered := time.Duration(coded.Until - coded.From)
	rate := 0.0
	for _, timer := range coded.Timers {
		rate += 1 / float64(timer.Period)
	}
	missed := time.Duration(float64(coded.Lost) / rate)
	if covered >= lasting || covered+missed < lasting*9/10 || samples[len(samples)-1].At != coded.Until {
		t.Errorf("of %v, the samples cover %v and the lost ones %v", lasting, covered, missed)
	}
}
