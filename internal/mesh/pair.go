package mesh

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rawlat/rawlat/internal/mesh/agent"
	"github.com/rawlat/rawlat/internal/notice"
)

const (
	// quietTime is how long a pair runs before its nodes are asked whether they
	// are alive. Most pairs are done by then, and are never disturbed.
	quietTime = time.Second
	// readyGrace is how long a step waits for its last pairs to be set up.
	readyGrace = 2 * time.Second
	maxReason  = 400 // characters of a sentence that comes from a node
)

func clip(text string) string { return fmt.Sprintf("%.*s", maxReason, text) }

// measureTogether runs a pass on disjoint pairs, and starts their exchanges at the same moment.
func (c *coordinator) measureTogether(ctx context.Context, p *pass, pairs []pairing) []agent.Outcome {
	outcomes := make([]agent.Outcome, len(pairs))
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	defer time.AfterFunc(readyGrace, open).Stop()
	var setUp, done sync.WaitGroup
	setUp.Add(len(pairs))
	for i, pair := range pairs {
		task := p.task
		task.Count = p.pace.count(pair, task.Count)
		var unfit error
		task.Ports, unfit = c.assign(p, c.nodes[pair.client], c.nodes[pair.server])
		done.Go(func() {
			ready := sync.OnceFunc(setUp.Done)
			defer ready()
			if unfit != nil {
				outcomes[i].Error = clip(unfit.Error())
				return
			}
			outcomes[i] = c.measure(ctx, task, c.nodes[pair.client], c.nodes[pair.server], ready, gate)
		})
	}
	setUp.Wait()
	open()
	done.Wait()
	return outcomes
}

// measure returns when both nodes are free for another pair, or lost.
func (c *coordinator) measure(
	ctx context.Context, task agent.Task, client, server *node, ready func(), gate <-chan struct{},
) agent.Outcome {
	var outcome agent.Outcome
	if !client.lost() && !server.lost() {
		task.Server = server.address
		if c.Network != "" {
			task.Interfaces = [2]string{client.welcome.Host.Path.Interface, server.welcome.Host.Path.Interface}
		}
		stopPinging := c.pingWhenLate(ctx, client, server)
		outcome = c.drive(ctx, task, client, server, ready, gate)
		ready()
		stopPinging()
		if outcome.Pair != nil {
			return outcome
		}
		// The pair failed. Find out whether either node is dead, and free the server if its client is.
		var pings sync.WaitGroup
		pings.Go(func() { client.ask(ctx, agent.Order{Ping: true}, c.Deadline) })
		server.ask(ctx, agent.Order{Drop: client.lost(), Ping: !client.lost()}, c.Deadline)
		pings.Wait()
	}
	for _, n := range []*node{client, server} {
		if n.lost() {
			return agent.Outcome{Error: fmt.Sprintf("%s: %v", n.name, context.Cause(n.alive))}
		}
	}
	if outcome.Error == "" {
		outcome.Error = client.name + " returned nothing"
	}
	return agent.Outcome{Error: clip(outcome.Error)}
}

// pingWhenLate starts to ping a pair's nodes once quietTime is over. stop waits for the pongs that are due.
func (c *coordinator) pingWhenLate(ctx context.Context, client, server *node) (stop func()) {
	over, ended := make(chan struct{}), make(chan struct{})
	late := time.AfterFunc(quietTime, func() {
		defer close(ended)
		var pings sync.WaitGroup
		pings.Go(func() { c.keepPinging(ctx, client, over) })
		c.keepPinging(ctx, server, over)
		pings.Wait()
	})
	return func() {
		if !late.Stop() {
			close(over)
			<-ended
		}
	}
}

// keepPinging checks that a node is alive, until its pair is over.
func (c *coordinator) keepPinging(ctx context.Context, n *node, over <-chan struct{}) {
	for !n.lost() {
		n.ask(ctx, agent.Order{Ping: true}, c.Deadline)
		select {
		case <-over:
			return
		case <-time.After(quietTime):
		}
	}
}

// drive takes the client through one task: it sends the task, calls ready when the
// client is set up, and sends Go once the gate opens. It cancels the task if the
// server is lost or time runs out, and gives up a client that ignores the cancel.
func (c *coordinator) drive(
	ctx context.Context, task agent.Task, client, server *node, ready func(), gate <-chan struct{},
) agent.Outcome {
	client.order(agent.Order{Task: &task})
	var begin <-chan struct{}
	var stuck <-chan time.Time
	serverLost, overdue := server.alive.Done(), time.After(timeLimit(task))
	cancel := func() {
		client.order(agent.Order{Cancel: true})
		serverLost, overdue, stuck = nil, nil, time.After(c.Deadline+agent.GoLimit)
	}
	for {
		select {
		case report := <-client.reports:
			if report.Outcome != nil {
				return *report.Outcome
			}
			begin = gate
			ready()
		case <-begin:
			begin = nil
			client.order(agent.Order{Go: true})
		case <-serverLost:
			cancel()
		case <-overdue:
			cancel()
		case <-stuck:
			client.lose(notice.Errorf(notice.NodeSilent, "its measurement hangs"))
		case <-client.alive.Done():
			return agent.Outcome{}
		case <-ctx.Done():
			return agent.Outcome{}
		}
	}
}

// timeLimit bounds a task whose nodes both answer: time for every exchange to
// time out, or to crawl at 10 Mbit/s.
func timeLimit(task agent.Task) time.Duration {
	if task.Duration > 0 {
		return task.Duration + 5*time.Minute
	}
	each := max(task.Timeout, 20*time.Millisecond) + time.Duration(task.Size)*1600*time.Nanosecond
	return time.Minute + time.Duration(task.Count)*each
}
