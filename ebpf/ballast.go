package ebpf

import (
	"time"

	cilium "github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// addBallast makes a program slower just after its first reading of the clock. The programs as they
// are compiled have no switch for this, since every run would pay for testing it.
func addBallast(program *cilium.ProgramSpec, ballast time.Duration) {
	const slowClock, spin, done, mostReadings = "slow_clock", "slow_clock_spin", "slow_clock_done", 512
	readClock := asm.FnKtimeGetNs.Call()
	for i, instruction := range program.Instructions {
		if !instruction.IsBuiltinCall() || instruction.Constant != readClock.Constant {
			continue
		}
		// The call takes the reading's place, so that no jump moves.
		program.Instructions[i] = asm.Call.Label(slowClock).WithSymbol(instruction.Symbol()).WithSource(instruction.Source())
		if function := btf.FuncMetadata(&instruction); function != nil {
			program.Instructions[i] = btf.WithFuncMetadata(program.Instructions[i], function)
		}
		signature := &btf.Func{Name: slowClock, Type: &btf.FuncProto{Return: &btf.Int{Name: "long", Size: 8}}}
		program.Instructions = append(program.Instructions,
			btf.WithFuncMetadata(readClock, signature).WithSymbol(slowClock).WithSource(asm.Comment(slowClock)),
			asm.Mov.Reg(asm.R6, asm.R0),
			asm.Mov.Imm(asm.R7, mostReadings),
			readClock.WithSymbol(spin),
			asm.Sub.Reg(asm.R0, asm.R6),
			asm.JGE.Imm(asm.R0, int32(ballast), done),
			asm.Sub.Imm(asm.R7, 1),
			asm.JNE.Imm(asm.R7, 0, spin),
			asm.Mov.Reg(asm.R0, asm.R6).WithSymbol(done),
			asm.Return(),
		)
		return
	}
}
