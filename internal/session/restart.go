package session

import (
	"context"
	"slices"
	"time"

	"github.com/rawlat/rawlat/internal/notice"
	"github.com/rawlat/rawlat/internal/socket"
	"github.com/rawlat/rawlat/rawlat/record"
)

const (
	// restartFact is a host's word on whether hardware stamps will restart its port. Its concern says how.
	restartFact = "hardware stamps"
	// restartNotice is the time that a user has to call the run off.
	restartNotice = 3 * time.Second
)

func (s *localHost) describeRestart() {
	if s.host.Stamps == record.SourceHardware {
		fact := record.Fact{Name: restartFact, Value: "asked for", Concern: socket.Restart(s.host.Path.Interface)}
		s.host.Facts = append(s.host.Facts, fact)
	}
}

// warnOfRestarts must come before any flow is opened, since that makes the setting.
func (s *session) warnOfRestarts(ctx context.Context) error {
	if s.plan.Stamps != record.SourceHardware {
		return nil
	}
	told := false
	for _, h := range s.header.Hosts {
		// An older server says nothing, and is judged by its driver alone.
		restart := socket.RestartByDriver(h.Path.Interface, h.Path.Driver)
		if i := slices.IndexFunc(h.Facts, func(f record.Fact) bool { return f.Name == restartFact }); i >= 0 {
			restart = h.Facts[i].Concern
		}
		if restart == "" || h.Role.Observes() {
			continue
		}
		sentence := "on the " + string(h.Role) + " " + h.Name + ", " + restart
		s.header.Warnf(notice.PortRestart, "%s", sentence)
		if s.plan.Forewarn != nil {
			s.plan.Forewarn(sentence, restartNotice)
			told = true
		}
	}
	if !told {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(restartNotice):
		return nil
	}
}
