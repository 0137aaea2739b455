package hot

import "runtime/metrics"

// CollectionNear reports whether a garbage collection may be running, or a little more allocation may start one.
func CollectionNear() bool {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/goal:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/unused:bytes"},
	}
	metrics.Read(samples)
	var bytes [4]float64
	for i, sample := range samples {
		if sample.Value.Kind() != metrics.KindUint64 { // this Go has dropped the metric
			return true
		}
		bytes[i] = float64(sample.Value.Uint64())
	}
	// The runtime starts none before 70% of the way from the live heap to its goal (minTriggerRatioNum
	// in mgcpacer.go). It counts the spans that it has handed out as full, and so does this.
	const near = 0.6
	live, goal, inSpans := bytes[0], bytes[1], bytes[2]+bytes[3]
	return inSpans >= live+near*(goal-live)
}
