package bpf

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/cilium/ebpf/link"

	"github.com/rawlat/rawlat/internal/sys/tc"
)

// Links is programs that go on one by one, and come off together in the reverse order. The zero value has none.
type Links struct{ attached []io.Closer }

// sharedLink is a tracing program that is attached for several users. Attached twice it would run twice,
// and older kernels refuse that.
type sharedLink struct {
	link  link.Link
	users int
}

// Trace attaches programs to the tracepoints or functions that their sections name: all of them, or none.
func (l *Links) Trace(o *Object, names ...string) error {
	if err := o.Prepare(names...); err != nil {
		return err
	}
	var added Links
	for _, name := range names {
		if err := o.trace(name); err != nil {
			return errors.Join(err, added.Close())
		}
		added.Add(func() error { return o.untrace(name) })
	}
	l.attached = append(l.attached, added.attached...)
	return nil
}

func (o *Object) trace(name string) error {
	o.lock.Lock()
	defer o.lock.Unlock()
	if o.tracing[name] == nil {
		attached, err := link.AttachTracing(link.TracingOptions{Program: o.programs[name].program})
		if err != nil {
			return explain(err, o.spec, o.spec.Programs[name])
		}
		o.tracing[name] = &sharedLink{link: attached}
	}
	o.tracing[name].users++
	return nil
}

func (o *Object) untrace(name string) error {
	o.lock.Lock()
	defer o.lock.Unlock()
	shared := o.tracing[name]
	shared.users--
	if shared.users > 0 {
		return nil
	}
	delete(o.tracing, name)
	return shared.link.Close()
}

// TC attaches a program to an interface of the calling thread's network namespace.
// Close must be called in that namespace too.
func (l *Links) TC(o *Object, name string, hook tc.Hook) error {
	program, err := o.Program(name)
	if err != nil {
		return err
	}
	attached, err := tc.Attach(hook, program)
	if err != nil {
		return explain(err, o.spec, o.spec.Programs[name])
	}
	l.attached = append(l.attached, attached)
	return nil
}

// KeepQdisc is tc.KeepQdisc with one of an object's programs.
func KeepQdisc(o *Object, name string, index int) (io.Closer, error) {
	program, err := o.Program(name)
	if err != nil {
		return nil, err
	}
	return tc.KeepQdisc(index, program)
}

// Cgroup attaches programs to a cgroup, given as its open folder.
func (l *Links) Cgroup(o *Object, group *os.File, names ...string) error {
	for _, name := range names {
		program, err := o.Program(name)
		if err != nil {
			return err
		}
		spec := o.spec.Programs[name]
		// Unlike the older way to attach, a link ends with this process.
		options := link.RawLinkOptions{Target: int(group.Fd()), Program: program, Attach: spec.AttachType}
		attached, err := link.AttachRawLink(options)
		if err != nil {
			return explain(err, o.spec, spec)
		}
		l.attached = append(l.attached, attached)
	}
	return nil
}

// Add makes Close undo something else, in its turn.
func (l *Links) Add(undo func() error) { l.attached = append(l.attached, closer(undo)) }

type closer func() error

func (c closer) Close() error { return c() }

// Empty reports whether nothing is attached.
func (l *Links) Empty() bool { return len(l.attached) == 0 }

// Close takes everything off. The Links can then be used again.
func (l *Links) Close() (err error) {
	for _, attached := range slices.Backward(l.attached) {
		err = errors.Join(err, attached.Close())
	}
	l.attached = nil
	return err
}
