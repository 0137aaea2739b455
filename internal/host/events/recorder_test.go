package events

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/rawlat/rawlat/internal/test/testenv"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Load goes on without a program that fails, so a verifier's objection would pass for a missing hook.
func TestTheVerifierAcceptsEveryProgram(t *testing.T) {
	testenv.Root(t)
	if runtime.GOARCH != "amd64" {
		testenv.Skip(t, "some of the tracepoints are x86's")
	}
	spec, err := loadExplain()
	if err != nil {
		t.Fatal(err)
	}
	for name := range spec.Programs {
		listed := func(h hook) bool { return slices.Contains(h.programs, name) }
		if name != "rawlat_enrol" && !slices.ContainsFunc(hooks, listed) {
			t.Errorf("%s is in no hook", name)
		}
	}
	all, err := ebpf.NewCollection(spec)
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		t.Fatalf("%v\n%-25v", err, refusal)
	} else if err != nil {
		t.Fatal(err)
	}
	all.Close()
}

func TestTheProgramsNumberEventsAsFilesDo(t *testing.T) {
	for kernel, file := range map[explainKind]record.EventKind{
		explainKindKIND_TASK: record.EventTask, explainKindKIND_THROTTLED: record.EventThrottled,
		explainKindKIND_STOPPED: record.EventStopped, explainKindKIND_WAKE_UP: record.EventWakeUp,
		explainKindKIND_INTERRUPT: record.EventInterrupt, explainKindKIND_TIMER: record.EventTimer,
		explainKindKIND_SOFTIRQ: record.EventSoftirq, explainKindKIND_PAGE_FAULT: record.EventPageFault,
		explainKindKIND_STEAL: record.EventSteal, explainKindKIND_RETRANSMISSION: record.EventRetransmission,
	} {
		if int(kernel) != int(file) {
			t.Errorf("kind %d is %d in a file", kernel, file)
		}
	}
}
