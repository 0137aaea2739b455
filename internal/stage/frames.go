package stage

import "slices"

// Frame is one level of a flame graph.
type Frame struct {
	Label string
	Stage Name // that a sample in it would have
}

// Frames returns a chain from its outermost call inwards. Time outside the kernel's code is one frame,
// named for its stage.
func (d *Dictionary) Frames(c Chain) (frames []Frame) {
	if c.Call == nil {
		return []Frame{{"[" + string(c.Stage) + "]", c.Stage}}
	}
	packetSockets := Tap
	if c.Stage == Packet {
		packetSockets = Packet
	}
	functions := d.chainOf(c.Call)
	for i, f := range slices.Backward(functions) {
		stage := functions[i:].work(packetSockets).stage
		if stage == hook || stage == dispatch { // it leads to somebody else's program here
			stage = c.Stage
		}
		frames = append(frames, Frame{f.name, stage})
	}
	return frames
}
