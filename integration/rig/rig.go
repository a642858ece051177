package rig

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A Rig is one worker with its servers and the test's own connections to them.
// Change its fields between newRig and launch, or between restarts.
type Rig struct {
	T testing.TB

	Data, HTTPAddr     string
	NATSURL, ValkeyURL string
	// outsideNATS makes the worker dial natsURL instead of embedding a server there.
	OutsideNATS bool
	Flags, Env  []string
	// ExpectPanic keeps a panic in the worker's log from failing the test.
	ExpectPanic bool
	// program, if set, is run in place of the binary under test.
	Program string
	// leftOpen is how many keys of the loaded backlog are open, and so stay in Valkey.
	LeftOpen int64

	Valkey *testenv.Valkey
	Worker *testenv.Process
	KV     valkey.Client
	NC     *nats.Conn
	JS     jetstream.JetStream
	Client *client.Client
}

// Start runs a worker with the embedded NATS and a real Valkey, and waits until it is ready.
func Start(t testing.TB, flags ...string) *Rig {
	t.Helper()
	r := New(t, flags...)
	r.Start()
	return r
}

// New starts a Valkey, but no worker yet.
func New(t testing.TB, flags ...string) *Rig {
	t.Helper()
	r := &Rig{T: t, Data: t.TempDir(), HTTPAddr: testenv.FreeAddr(t), NATSURL: "nats://" + testenv.FreeAddr(t), Flags: flags}
	r.Valkey = testenv.StartValkey(t)
	r.ValkeyURL, r.KV = r.Valkey.URL, r.Valkey.Connect()
	return r
}

// UseNATS points the worker and the test at an outside server.
func (r *Rig) UseNATS(url string, options ...nats.Option) {
	r.NATSURL, r.OutsideNATS = url, true
	r.Connect(options...)
}

func (r *Rig) Connect(options ...nats.Option) {
	r.T.Helper()
	var err error
	r.NC = testenv.Connect(r.T, r.NATSURL, options...)
	r.JS, err = jetstream.New(r.NC, jetstream.WithDefaultTimeout(testenv.Patience))
	require.NoError(r.T, err)
	r.Client, err = client.New(r.NC)
	require.NoError(r.T, err)
}

// Launch starts the worker and does not wait. A data race in it fails the test.
func (r *Rig) Launch(flags ...string) {
	r.T.Helper()
	args := []string{"serve", "--data", r.Data, "--http", r.HTTPAddr, "--valkey", r.ValkeyURL}
	if r.OutsideNATS {
		args = append(args, "--nats", r.NATSURL)
	} else {
		args = append(args, "--nats-listen", strings.TrimPrefix(r.NATSURL, "nats://"))
	}
	worker := testenv.Start(r.T, r.Command(append(append(args, r.Flags...), flags...)...))
	r.Worker = worker
	r.T.Cleanup(func() {
		output := worker.Output()
		if strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") && !r.ExpectPanic {
			r.T.Errorf("the worker misbehaved:\n%s", output)
		} else if r.T.Failed() && worker == r.Worker {
			r.T.Logf("the worker's log:\n%s", output)
		}
	})
}

// Start launches the worker and waits until it is ready and answers over NATS.
func (r *Rig) Start(flags ...string) {
	r.T.Helper()
	r.Launch(flags...)
	r.AwaitReady()
}

// AwaitReadyz needs no connection of the test's to NATS.
func (r *Rig) AwaitReadyz() {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		require.False(r.T, r.Worker.Exited(), r.Worker.Output())
		if status, body := r.Get("/readyz"); status != http.StatusOK {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
}

func (r *Rig) AwaitReady() {
	r.T.Helper()
	r.AwaitReadyz()
	if r.NC == nil {
		r.Connect()
	}
	testenv.Eventually(r.T, func() error {
		if !r.NC.IsConnected() {
			return nats.ErrDisconnected
		}
		_, err := r.NC.Request("$SRV.PING.rp-dag", nil, testenv.Patience/20)
		return err
	})
}

// Stop sends SIGTERM and expects a clean exit.
func (r *Rig) Stop() {
	r.T.Helper()
	r.Worker.Signal(syscall.SIGTERM)
	require.Zero(r.T, r.Worker.Wait(r.T), r.Worker.Output())
}

// Ctx ends after testenv.Patience.
func (r *Rig) Ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	r.T.Cleanup(cancel)
	return ctx
}

// Publish puts a raw message on a stream and waits for the PubAck.
func (r *Rig) Publish(subject, body string) {
	r.T.Helper()
	_, err := r.JS.Publish(context.Background(), subject, []byte(body))
	require.NoError(r.T, err)
}

// AwaitDrained waits until no stream has a backlog.
func (r *Rig) AwaitDrained() {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		status, err := client.Ask(context.Background(), r.Client, wire.GetStatus, wire.Empty{})
		for _, s := range status.Streams {
			if s.Backlog > 0 || s.Error != "" {
				return fmt.Errorf("%+v", s)
			}
		}
		return err
	})
}

// Ask runs a query that has to succeed.
func Ask[Req, Reply any](r *Rig, q wire.Query[Req, Reply], req Req) Reply {
	r.T.Helper()
	reply, err := client.Ask(context.Background(), r.Client, q, req)
	require.NoError(r.T, err)
	requireNoNull(r.T, reflect.ValueOf(reply), q.Name)
	return reply
}

// Send sends a command that has to succeed.
func Send[Req, Outcome any, P interface {
	*Req
	client.Message
}](r *Rig, cmd wire.Command[Req, Outcome], req Req) Outcome {
	r.T.Helper()
	outcome, err := client.Send[Req, Outcome, P](context.Background(), r.Client, cmd, req)
	require.NoError(r.T, err)
	requireNoNull(r.T, reflect.ValueOf(outcome), cmd.Name)
	return outcome
}

// Poll is for benchmarks, where the pause between looks must stay short.
func (r *Rig) Poll(every time.Duration, done func() bool) {
	r.T.Helper()
	deadline := time.Now().Add(10 * testenv.Patience)
	for tick := time.Tick(every); !done(); <-tick {
		if r.Worker.Exited() || time.Now().After(deadline) {
			r.T.Fatalf("the worker did not finish:\n%s", r.Worker.Output())
		}
	}
}

// OnBothBuses runs a test with the embedded NATS and with an outside one.
func OnBothBuses(t *testing.T, test func(t *testing.T, outside bool)) {
	t.Parallel()
	for name, outside := range map[string]bool{"embedded": false, "outside": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, outside)
		})
	}
}

// Persist is testenv.Eventually for an attempt that may be lost with a server, on any goroutine.
func Persist(attempt func(context.Context) error) (err error) {
	for tick, deadline := time.Tick(25*time.Millisecond), time.Now().Add(testenv.Patience); time.Now().Before(deadline); <-tick {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		err = attempt(ctx)
		if cancel(); err == nil {
			break
		}
	}
	return err
}

func Surely[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Rival is a second worker, not yet launched, on the same servers and an empty folder.
func (r *Rig) Rival() *Rig {
	rival := *r
	rival.Data, rival.HTTPAddr, rival.Worker = r.T.TempDir(), testenv.FreeAddr(r.T), nil
	return &rival
}

// AwaitUnready waits until /readyz gives a cause that has this text, in any letter case.
func (r *Rig) AwaitUnready(cause string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		require.False(r.T, r.Worker.Exited(), r.Worker.Output())
		if status, body := r.Get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(strings.ToLower(body), strings.ToLower(cause)) {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
}
