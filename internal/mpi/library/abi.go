package library

import (
	"fmt"
	"regexp"
	"unsafe"

	"github.com/rawlat/rawlat/internal/sys/native"
)

// handles is the constants of mpi.h that rawlat needs. They are all that the three
// binary interfaces differ in here, since each passes a handle in one register.
type handles struct{ world, char, errorsReturn uintptr }

var (
	// mpichHandles is also those of Intel MPI, MVAPICH and Cray's MPICH.
	mpichHandles = handles{world: 0x44000000, char: 0x4c000101, errorsReturn: 0x54000001}
	mpichFamily  = regexp.MustCompile(`MPICH|MVAPICH|Intel\(R\) MPI`)
	// standardHandles is those of the interface that MPI 5 defines, in libmpi_abi.
	standardHandles = handles{world: 0x101, char: 0x243, errorsReturn: 0x143}
)

// findHandles tells the loaded library's interface. A wrong handle would crash it, so an unknown one is refused.
func findHandles(version string) (handles, error) {
	if getVersion, err := native.Process.Symbol("MPI_Abi_get_version"); err == nil {
		var major, minor int32 // -1 in a library that keeps to an interface of its own
		native.Call(getVersion, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
		if major == 1 {
			return standardHandles, nil
		}
	}
	var openMPI handles // its handles are the addresses of variables
	if resolve(map[string]*uintptr{
		"ompi_mpi_comm_world": &openMPI.world, "ompi_mpi_char": &openMPI.char,
		"ompi_mpi_errors_return": &openMPI.errorsReturn,
	}) == nil {
		return openMPI, nil
	}
	if mpichFamily.MatchString(version) {
		return mpichHandles, nil
	}
	return handles{}, fmt.Errorf("it is %q, and rawlat can call only Open MPI, the MPICH family and libmpi_abi",
		firstLine(version))
}

// resolve looks symbols up as a linked program would, so a preloaded profiler's come first.
func resolve(symbols map[string]*uintptr) (err error) {
	for name, address := range symbols {
		if *address, err = native.Process.Symbol(name); err != nil {
			return fmt.Errorf("it lacks %s", name)
		}
	}
	return nil
}
