package analysis

import (
	"github.com/rawlat/rawlat/internal/breakdown"
	"github.com/rawlat/rawlat/internal/cause"
	"github.com/rawlat/rawlat/internal/stats"
	"github.com/rawlat/rawlat/internal/timeline"
)

// The types of a Summary's figures.
type (
	// Nanos is a time in nanoseconds. One that the data cannot support is NaN, and not Known.
	Nanos = stats.Nanos
	// Estimate is a Value with the Low and High ends of its 95% interval.
	Estimate = stats.Estimate
	// Stats describes a distribution: its Count, Min and Max, and an Estimate At each Statistic.
	Stats = stats.Stats
	// Statistic names a percentile, or the mean.
	Statistic = stats.Statistic
	// Quantile is one point of a distribution.
	Quantile = stats.Quantile
	// Moment is the round trip in one round, or in several neighbouring ones of a long run.
	Moment = stats.Moment
)

// The statistics.
const (
	P50  = stats.P50
	P99  = stats.P99
	P999 = stats.P999
	Mean = stats.Mean
)

// The types of a breakdown.
type (
	// Component is the part of the system that a segment's time is charged to.
	Component = breakdown.Component
	// Components holds the Stats Of each Component.
	Components = breakdown.Components
	// Segment is a stretch of an exchange's path, with its Name, Component and Stats.
	Segment = breakdown.Segment
	// Segments is in the order of the path.
	Segments = breakdown.Segments
	// Journey is the mean of the exchanges near one percentile. Its Steps add up to its RTT.
	Journey = breakdown.Journey
	// Step is one segment of a Journey.
	Step = breakdown.Step
	// Hop is one observed box on a path.
	Hop = breakdown.Hop
	// Directions tells the way of the Request from that of the Reply.
	Directions = breakdown.Directions
	// Direction is one of those ways.
	Direction = breakdown.Direction
)

// The components.
const (
	Network      = breakdown.Network
	Stack        = breakdown.Stack
	Userspace    = breakdown.Userspace
	Unattributed = breakdown.Unattributed
	Transfer     = breakdown.Transfer
	// Switch is the part of Network that lies in the observed boxes.
	Switch = breakdown.Switch
)

// The types of what happened in the course of a run.
type (
	// Explanation holds the Causes, Periods and Drops of a series.
	Explanation = cause.Explanation
	// Stretch is the exchanges of a series that were due within some time.
	Stretch = timeline.Stretch
	// Outage is a time in which no reply came.
	Outage = timeline.Outage
	// OutageKind says what was missing in an Outage.
	OutageKind = timeline.OutageKind
)

// The kinds of outage.
const (
	OutageLost    = timeline.OutageLost
	OutageRefused = timeline.OutageRefused
	OutageUnsent  = timeline.OutageUnsent
	OutageStall   = timeline.OutageStall
	OutageGap     = timeline.OutageGap
)
