package valkeyconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
)

const (
	probeEvery   = 500 * time.Millisecond
	probeTimeout = 3 * time.Second
	// probeKey never exists. A SET of it with XX changes nothing, but is refused as any write would be.
	probeKey = "rpdag:probe"
)

// Watch probes Valkey until ctx ends, which keeps Problems current and follows a failover.
func (c *Conn) Watch(ctx context.Context) error {
	for {
		found := c.probe(ctx)
		if errors.Is(found.writing, ErrReplica) {
			// A demoted primary keeps its connections, while its address leads to the new one.
			c.usual.drop()
			c.bounded.drop()
			found = c.probe(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
		c.reaching.Report(c.named(found.reaching))
		c.writing.Report(c.named(found.writing))
		c.noteMemory(found.memory)
		c.probed.Store(true)
		if retry.Pause(ctx, probeEvery) != nil {
			return nil
		}
	}
}

// findings are what one probe learnt. With an error in reaching Valkey there is nothing else.
type findings struct {
	reaching, writing error
	memory            *Memory
}

func (c *Conn) probe(ctx context.Context) findings {
	client, err := c.usual.get()
	if err != nil {
		return findings{reaching: err}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	shards, err := ShardKeys(ctx, client, probeKey)
	if err != nil {
		return findings{reaching: err}
	}
	// With a slot, the commands take any one of the shared connections, so that in time each is tried.
	replies := Call(ctx, client, client.B().Ping().Build().SetSlot(shards[0]), client.B().Role().Build().SetSlot(shards[0]))
	if errors.Is(CheckPrimary(replies[1]), ErrReplica) && !IsCluster(client) {
		return findings{writing: ErrReplica}
	}
	if err := replies[0].Error(); err != nil {
		return findings{reaching: err}
	}
	memory, err := c.memoryReader.Read(ctx, client)
	if err != nil {
		return findings{reaching: err}
	}
	err = tryWrites(ctx, client, shards)
	if refusedWith(err, "CLUSTERDOWN") {
		return findings{reaching: err}
	}
	return findings{writing: err, memory: &memory}
}

func tryWrites(ctx context.Context, client valkey.Client, shards []string) error {
	for _, key := range shards {
		// As a blocking command it has a connection of its own, and so holds up no read while writes are paused.
		err := client.Do(ctx, client.B().Arbitrary("SET").Keys(key).Args("", "XX").Blocking()).Error()
		switch {
		case refusedWith(err, "READONLY"):
			return ErrReplica
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("a write got no answer within %s", probeTimeout)
		case err != nil && !valkey.IsValkeyNil(err) && !isDenied(err):
			return err
		}
	}
	return nil
}

// noteMemory keeps the latest figures, and logs what an operator should know of them when it changes.
func (c *Conn) noteMemory(m *Memory) {
	if m == nil {
		return
	}
	before := c.memory.Swap(m)
	if before != nil && before.Known == m.Known && before.Evicting == m.Evicting {
		return
	}
	if m.Evicting != "" {
		c.log.Warn().Str("policy", m.Evicting).Msg("Valkey may evict keys; set its maxmemory-policy to noeviction")
	}
	if !m.Known && c.embedded == nil {
		c.log.Warn().Msg("Valkey does not answer INFO, so evictions are noticed late; allow the worker +info")
	}
}

// Problems says what was wrong with Valkey at the latest probe.
func (c *Conn) Problems() []wire.Problem {
	unreachable := wire.Problem{
		Part: wire.PartValkey, Code: "valkey_unreachable", Unready: true,
		Remedy: "Start or mend Valkey, or correct --valkey and its credentials. The worker reconnects by itself.",
	}
	if !c.probed.Load() {
		return health.If(c.named(errors.New("connecting")), unreachable)
	}
	return slices.Concat(c.reaching.Problem(unreachable), c.writing.Problem(refusal(c.writing.Err())), c.evictionProblem())
}

func refusal(err error) wire.Problem {
	p := wire.Problem{Part: wire.PartValkey}
	switch {
	case errors.Is(err, ErrReplica):
		p.Code, p.Unready = "valkey_replica", true
		p.Remedy = "Finish the failover, or point --valkey at the primary. The worker dials again twice a second."
	case IsFull(err):
		p.Code = "valkey_full"
		p.Remedy = "Raise its maxmemory, or drop dictionaries. Meanwhile runtimes cannot log, and only removals reach readers."
	default:
		p.Code = "valkey_refuses_writes"
		p.Remedy = "Mend the cause in Valkey. Meanwhile runtimes cannot log, and dictionaries fall behind."
	}
	return p
}

func (c *Conn) evictionProblem() []wire.Problem {
	m := c.memory.Load()
	if m == nil || m.Evicting == "" {
		return nil
	}
	atRisk := "log entries that wait and dictionary records"
	if m.EvictsOnlyExpiring() {
		atRisk = "log entries that wait"
	}
	cause := fmt.Errorf("its maxmemory-policy %s can evict %s (keys evicted so far: %d)", m.Evicting, atRisk, m.Evicted)
	return health.If(c.named(cause), wire.Problem{
		Part: wire.PartValkey, Code: "valkey_evicts",
		Remedy: "Set maxmemory-policy to noeviction, or give rp-dag a Valkey of its own.",
	})
}
