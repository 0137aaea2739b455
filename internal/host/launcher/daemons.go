package launcher

import (
	"net/netip"
	"slices"
	"strings"
)

// IsProgram reports whether a process name, as in /proc/PID/comm, is that of a launcher or its daemon.
func IsProgram(name string) bool {
	name, _, _ = strings.Cut(name, ".") // Debian's mpirun.openmpi, mpiexec.hydra
	return slices.Contains([]string{
		"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "prte", "oshrun",
		"hydra_pmi_proxy", "hydra_bstrap_pr", "pmi_proxy", "mpirun_rsh", "mpispawn",
		"srun", "salloc", "slurmstepd", "aprun", "palsd",
	}, name)
}

// IsRemoteShell reports whether a process name is one that launchers use to reach other hosts.
func IsRemoteShell(name string) bool { return name == "ssh" || name == "rsh" }

// Servers returns the addresses at which a rank with this environment calls its launcher.
func Servers(environ []string) []netip.AddrPort {
	var servers []netip.AddrPort
	for _, variable := range environ {
		// PMIX_SERVER_URI4=1234.0;tcp4://127.0.0.1:40001
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PMIX_SERVER_URI") {
			_, address, _ := strings.Cut(value, "://")
			if server, err := netip.ParseAddrPort(address); err == nil && !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}
