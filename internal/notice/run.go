package notice

import "github.com/rawlat/rawlat/rawlat/record"

// Why a layer was skipped, or a run ended early.
const (
	Failed    record.Code = "failed" // for any reason that has no code of its own
	NoReply   record.Code = "no-reply"
	Privilege record.Code = "needs-privilege"
)

// Warnings and notes that a run writes into its file.
const (
	PlainBuild      record.Code = "plain-build"
	SameHost        record.Code = "same-host"
	Unmarked        record.Code = "dscp-unmarked"
	WaitRefused     record.Code = "wait-refused"
	NoSuchWait      record.Code = "no-such-wait"
	NotPolled       record.Code = "not-polled"
	LabRings        record.Code = "lab-rings"
	XDPMode         record.Code = "xdp-mode"
	AcrossCondition record.Code = "across-condition"
	SharedCore      record.Code = "shared-core"
	SocketStamps    record.Code = "socket-stamps"
	NoStamper       record.Code = "no-stamper"
	Resized         record.Code = "resized"
	MTU             record.Code = "mtu"
	NotCrossed      record.Code = "box-not-crossed"
	BoxMissing      record.Code = "box-missing"
	MissingHook     record.Code = "missing-hook"
	OtherInterface  record.Code = "other-interface"
	StampsDropped   record.Code = "stamps-dropped"
	Overflow        record.Code = "socket-overflow"
	RateInBatches   record.Code = "rate-in-batches"
	LoadRamping     record.Code = "load-ramping"
	Stopped         record.Code = "prober-stopped"
	ControlSilent   record.Code = "control-silent"
	Reopened        record.Code = "connection-lost"
)

// Warnings about socket and hardware timestamps.
const (
	PortRestart record.Code = "port-restart"
)

// Why a series is not that of the path that was asked for.
const (
	NeverLeft     record.Code = "never-left"
	OtherAnswerer record.Code = "other-answerer"
)

// Warnings and notes of the analysis.
const (
	Partial          record.Code = "partial"
	NotMeasured      record.Code = "not-measured"
	Unsent           record.Code = "unsent"
	Loss             record.Code = "loss"
	PartlySplit      record.Code = "partly-split"
	NotSplit         record.Code = "not-split"
	UnknownPoint     record.Code = "unknown-point"
	WaitForCPU       record.Code = "waiting-for-cpu"
	BehindRate       record.Code = "behind-rate"
	Drift            record.Code = "drift"
	TwoHumps         record.Code = "two-humps"
	OverLink         record.Code = "over-link-speed"
	UnlikeInterfaces record.Code = "unlike-interfaces"
	UnlikeCPUs       record.Code = "unlike-cpus"
	Lab              record.Code = "lab"
	SoftwareStamps   record.Code = "software-stamps"
	Pooled           record.Code = "pooled"
	SlowStart        record.Code = "slow-start-after-idle"
	Bypass           record.Code = "bypass"
	Unattributed     record.Code = "unattributed"
)

// Warnings and notes of a comparison.
const (
	UnlikeStamps     record.Code = "unlike-stamps"
	UnlikeBoxes      record.Code = "unlike-boxes"
	OneRun           record.Code = "one-run"
	TooFewRuns       record.Code = "too-few-runs"
	TooFewExchanges  record.Code = "too-few-exchanges"
	Copies           record.Code = "copies"
	MixedRuns        record.Code = "mixed-runs"
	Unpaired         record.Code = "unpaired"
	NegativeCrossing record.Code = "negative-crossing"
	OtherDifferences record.Code = "other-differences"
	HookedSwitch     record.Code = "hooked-switch"
	Framing          record.Code = "framing"
)

// Warnings and notes about flows and pairs, and about far ends that run no rawlat.
const (
	NextHops   record.Code = "several-next-hops"
	Flows      record.Code = "flows-untold"
	SlowFlows  record.Code = "slow-flows"
	LossyFlows record.Code = "lossy-flows"
	Stragglers record.Code = "straggling-pairs"
	FarStamps  record.Code = "far-stamps"
	Paced      record.Code = "paced"
)
