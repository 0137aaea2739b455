package host

import (
	"bufio"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	cpuDir = "sys/devices/system/cpu"
	// An idle state that is left faster than this hides in the wake-up of a thread.
	harmlessExit = 10 * time.Microsecond
)

func (f files) cpuFacts() []record.Fact {
	cpuinfo := f.firstCPU()
	return []record.Fact{
		{Name: "CPU model", Value: cmp.Or(Field(cpuinfo, "model name"), armModel(cpuinfo), unknown)},
		f.onlineCPUs(),
		f.governor(),
		f.idleStates(),
		f.clockSource(),
		f.virtualisation(cpuinfo),
	}
}

// firstCPU returns the first paragraph of /proc/cpuinfo: all of it is slow to make on a large machine.
func (f files) firstCPU() string {
	file, err := f.Open("proc/cpuinfo")
	if err != nil {
		return ""
	}
	defer file.Close()
	var paragraph strings.Builder
	for lines := bufio.NewScanner(file); lines.Scan() && lines.Text() != ""; {
		paragraph.WriteString(lines.Text() + "\n")
	}
	return paragraph.String()
}

func armModel(cpuinfo string) string {
	if part := Field(cpuinfo, "CPU part"); part != "" {
		return "implementer " + Field(cpuinfo, "CPU implementer") + ", part " + part
	}
	return ""
}

func (f files) onlineCPUs() record.Fact {
	online := f.text(cpuDir + "/online")
	fact := record.Fact{Name: "CPUs", Value: cmp.Or(online, unknown)}
	if isolated := f.text(cpuDir + "/isolated"); isolated != "" {
		fact.Value += ", isolated " + isolated
	}
	if f.text(cpuDir+"/smt/active") == "1" {
		fact.Value += ", SMT on"
	}
	if len(ParseCPUs(online)) == 1 {
		fact.Concern = "a spinning thread shares the only CPU with everything else: use --wait block"
	}
	return fact
}

func (f files) governor() record.Fact {
	fact := record.Fact{Name: "CPU governor", Value: unknown}
	governors := f.distinct(cpuDir + "/cpufreq/policy*/scaling_governor")
	switch {
	case len(governors) > 0:
		fact.Value = strings.Join(governors, ", ")
		if fact.Value != "performance" {
			fact.Concern = "the clock rate follows the load, so light traffic runs slower: " +
				"cpupower frequency-set -g performance"
		}
	case f.text(cpuDir+"/online") != "" && len(f.glob(cpuDir+"/cpufreq/policy*")) == 0:
		fact.Value = "none (this kernel does not set the frequency)"
	}
	return fact
}

// idleStates reads the first CPU's states, which the others share unless they were set one by one.
func (f files) idleStates() record.Fact {
	fact := record.Fact{Name: "idle states", Value: unknown}
	var enabled []string
	var slowest time.Duration
	states := f.glob(cpuDir + "/cpu0/cpuidle/state*")
	for _, state := range states {
		micros, err := strconv.Atoi(f.text(path.Join(state, "latency")))
		if err != nil {
			return fact
		}
		if f.text(path.Join(state, "disable")) != "1" {
			enabled = append(enabled, f.text(path.Join(state, "name")))
			slowest = max(slowest, time.Duration(micros)*time.Microsecond)
		}
	}
	switch {
	case len(enabled) > 0:
		fact.Value = fmt.Sprintf("%s (slowest exit %s)", strings.Join(enabled, ", "), units.Time(slowest))
	case len(states) > 0:
		fact.Value = "all disabled"
	case f.text(cpuDir+"/cpuidle/current_driver") == "none":
		fact.Value = "none (no cpuidle driver)"
	}
	if slowest > harmlessExit {
		fact.Concern = fmt.Sprintf("waking an idle CPU, for an interrupt or a blocked thread, adds up to %s: "+
			"cpupower idle-set -D %d", units.Time(slowest), harmlessExit.Microseconds())
	}
	return fact
}

func (f files) clockSource() record.Fact {
	const dir = "sys/devices/system/clocksource/clocksource0"
	source := f.text(dir + "/current_clocksource")
	fact := record.Fact{Name: "clock source", Value: cmp.Or(source, unknown)}
	switch source {
	case "hpet", "acpi_pm":
		fact.Concern = "each reading of this clock takes a system call and a device access, which every stamp includes"
	case "jiffies", "refined-jiffies":
		fact.Concern = "this clock moves once a timer tick, far too seldom to time an exchange"
	default:
		return fact
	}
	if slices.Contains(strings.Fields(f.text(dir+"/available_clocksource")), "tsc") {
		fact.Concern += ": echo tsc > /" + dir + "/current_clocksource"
	} else {
		fact.Concern += ": see dmesg for why the kernel rejected a faster one"
	}
	return fact
}

func (f files) virtualisation(cpuinfo string) record.Fact {
	fact := record.Fact{Name: "virtualisation", Value: unknown}
	flags := strings.Fields(Field(cpuinfo, "flags"))
	vendor := f.text("sys/class/dmi/id/sys_vendor")
	product := f.text("sys/class/dmi/id/product_name")
	// Only x86 has a CPU flag for it; elsewhere the firmware's names must do.
	guest := slices.Contains(flags, "hypervisor") || f.text("sys/hypervisor/type") != "" ||
		vendor == "QEMU" || strings.Contains(product, "Virtual")
	switch {
	case guest:
		fact.Value = "virtual machine"
		if vendor != "" {
			fact.Value += " (" + vendor + ")"
		}
		fact.Concern = "the hypervisor can pause a CPU and slows wake-ups, and its own settings are hidden: " +
			"expect long tails and drift, and compare several alternating runs"
	case len(flags) > 0:
		fact.Value = "none"
	}
	return fact
}
