package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rawlat/rawlat/analysis"
	"github.com/rawlat/rawlat/internal/list"
	"github.com/rawlat/rawlat/internal/units"
	"github.com/rawlat/rawlat/rawlat/record"
)

// Setting is something that differs between two sides. A side whose runs
// differ among themselves has all their values.
type Setting struct {
	Name string `json:"name"`
	A    string `json:"a"`
	B    string `json:"b"`
}

// drawnAnew differs in every run, and so is no part of a set-up.
const drawnAnew = "UDP source port"

// notRecorded is the value of a setting in a file that is older than it.
const notRecorded = "not recorded"

// settings is a run's set-up by name.
type settings struct {
	names  []string
	values map[string]string
	// ofSwitch holds those that IsolateSwitch expects to differ. The lab and the
	// observer are the switch, and with unlike stamps a crossing rests on the bare rounds.
	ofSwitch []string
}

func (s *settings) set(name, value string) {
	if _, seen := s.values[name]; !seen && value != "" {
		s.names, s.values[name] = append(s.names, name), value
	}
}

func settingsOf(run *analysis.Summary) settings {
	s := settings{values: map[string]string{}}
	if lab := run.Header.Lab; lab != nil {
		s.set("lab topology", lab.Topology)
		s.set("lab injects", strings.Join(lab.Injected, ", "))
		s.ofSwitch = slices.Clone(s.names)
	}
	for _, host := range run.Header.Hosts {
		set := func(name, value string) { s.set(string(host.Role)+" "+name, value) }
		set("host", host.Name)
		s.ofSwitch = append(s.ofSwitch, string(host.Role)+" stamps")
		if host.Role.Observes() {
			s.ofSwitch = append(s.ofSwitch, string(host.Role)+" host")
			// Its presence is the difference, and every other fact of it would be listed too.
			for _, fact := range list.Where(host.Facts, func(f record.Fact) bool { return f.Installed }) {
				set(fact.Name, fact.Value)
				s.ofSwitch = append(s.ofSwitch, string(host.Role)+" "+fact.Name)
			}
			continue
		}
		set("kernel", host.Kernel)
		set("rawlat", host.Version)
		set("stamps", string(host.Stamps))
		pinning := units.Pinning(host.CPUs)
		set(pinning.Name, pinning.Value)
		if path := host.Path; path.Interface != "" {
			set("interface", path.Interface)
			set("driver", path.Driver)
			set("queue", cmp.Or(path.Queue, notRecorded))
			if address := path.Address.Unmap(); address.IsValid() {
				set("IP", map[bool]string{true: "IPv4", false: "IPv6"}[address.Is4()])
			}
			set("MTU", fmt.Sprint(path.MTU))
			if path.Speed > 0 {
				set("speed", units.BitRate(path.Speed))
			}
		}
		for _, fact := range host.Facts {
			set(fact.Name, fact.Value)
		}
	}
	s.setMPI(run.Header.MPI)
	for _, series := range run.Series {
		for _, role := range []record.Role{record.Prober, record.Reflector} {
			used, host := strings.Join(series.Placement[role].Out, ", "), run.Header.Host(role)
			if host != nil && used != host.Path.Interface {
				s.set(fmt.Sprintf("%s %s interface", role, series.Sweep), used)
			}
		}
		for _, role := range record.Roles(series.Settings) {
			for _, fact := range series.Settings[role] {
				if fact.Name != drawnAnew {
					s.set(fmt.Sprintf("%s %s %s", role, series.Sweep, fact.Name), fact.Value)
				}
			}
		}
	}
	return s
}

// valuesOf lists every setting of some runs with the distinct values that it takes.
func valuesOf(runs []*analysis.Summary) (names []string, values map[string][]string) {
	var all []settings
	for _, run := range runs {
		all = append(all, settingsOf(run))
		names = append(names, all[len(all)-1].names...)
	}
	names, values = list.Distinct(names), map[string][]string{}
	for _, name := range names {
		values[name] = list.Keys(all, func(s settings) string { return cmp.Or(s.values[name], "none") })
		slices.Sort(values[name])
	}
	return names, values
}

func mixedSettings(runs []*analysis.Summary) (mixed []string) {
	names, values := valuesOf(runs)
	for _, name := range names {
		if len(values[name]) > 1 {
			mixed = append(mixed, name)
		}
	}
	return mixed
}

func differingSettings(a, b []*analysis.Summary) []Setting {
	namesA, inA := valuesOf(a)
	namesB, inB := valuesOf(b)
	untoldA, untoldB := untold(a, b), untold(b, a)
	differing := []Setting{}
	for _, name := range list.Distinct(slices.Concat(namesA, namesB)) {
		setting := Setting{
			name, cmp.Or(strings.Join(inA[name], " or "), "none"), cmp.Or(strings.Join(inB[name], " or "), "none"),
		}
		switch {
		case setting.A == setting.B:
			continue
		case untoldA[name] && inA[name] == nil:
			setting.A = notRecorded
		case untoldB[name] && inB[name] == nil:
			setting.B = notRecorded
		}
		differing = append(differing, setting)
	}
	return append(differing, differingCarriers(a, b)...)
}

// untold has the settings of what is installed in the hosts of the other runs, where these runs have the same
// hosts. A host that records such a fact does so even where nothing is installed, so its absence is no "none".
func untold(runs, others []*analysis.Summary) map[string]bool {
	names := map[string]bool{}
	for _, other := range others {
		for _, host := range other.Header.Hosts {
			has := func(run *analysis.Summary) bool { return run.Header.Host(host.Role) != nil }
			for _, fact := range host.Facts {
				if fact.Installed && slices.ContainsFunc(runs, has) {
					names[string(host.Role)+" "+fact.Name] = true
				}
			}
		}
	}
	return names
}
