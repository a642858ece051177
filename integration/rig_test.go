package integration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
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

// A rig is one worker with its servers and the test's own connections to them.
// Change its fields between newRig and launch, or between restarts.
type rig struct {
	t testing.TB

	data, httpAddr     string
	natsURL, valkeyURL string
	// outsideNATS makes the worker dial natsURL instead of embedding a server there.
	outsideNATS bool
	flags, env  []string
	// program, if set, is run in place of the binary under test.
	program string
	// leftOpen is how many keys of the loaded backlog are open, and so stay in Valkey.
	leftOpen int64

	valkey *testenv.Valkey
	worker *testenv.Process
	kv     valkey.Client
	nc     *nats.Conn
	js     jetstream.JetStream
	client *client.Client
}

// startRig runs a worker with the embedded NATS and a real Valkey, and waits until it is ready.
func startRig(t testing.TB, flags ...string) *rig {
	t.Helper()
	r := newRig(t, flags...)
	r.start()
	return r
}

// newRig starts a Valkey, but no worker yet.
func newRig(t testing.TB, flags ...string) *rig {
	t.Helper()
	r := &rig{t: t, data: t.TempDir(), httpAddr: testenv.FreeAddr(t), natsURL: "nats://" + testenv.FreeAddr(t), flags: flags}
	r.valkey = testenv.StartValkey(t)
	r.valkeyURL, r.kv = r.valkey.URL, r.valkey.Connect()
	return r
}

// useNATS points the worker and the test at an outside server.
func (r *rig) useNATS(url string, options ...nats.Option) {
	r.natsURL, r.outsideNATS = url, true
	r.connect(options...)
}

func (r *rig) connect(options ...nats.Option) {
	r.t.Helper()
	var err error
	r.nc = testenv.Connect(r.t, r.natsURL, options...)
	r.js, err = jetstream.New(r.nc, jetstream.WithDefaultTimeout(testenv.Patience))
	require.NoError(r.t, err)
	r.client, err = client.New(r.nc)
	require.NoError(r.t, err)
}

// command prepares a run of the binary that no RPDAG_ variable of the developer's can reach.
func (r *rig) command(args ...string) *exec.Cmd {
	cmd := exec.Command(cmp.Or(r.program, binary), args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TZ=UTC", "GORACE=atexit_sleep_ms=0"}, r.env...)
	return cmd
}

// launch starts the worker and does not wait. A data race in it fails the test.
func (r *rig) launch(flags ...string) {
	r.t.Helper()
	args := []string{"serve", "--data", r.data, "--http", r.httpAddr, "--valkey", r.valkeyURL}
	if r.outsideNATS {
		args = append(args, "--nats", r.natsURL)
	} else {
		args = append(args, "--nats-listen", strings.TrimPrefix(r.natsURL, "nats://"))
	}
	worker := testenv.Start(r.t, r.command(append(append(args, r.flags...), flags...)...))
	r.worker = worker
	r.t.Cleanup(func() {
		if output := worker.Output(); strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") {
			r.t.Errorf("the worker misbehaved:\n%s", output)
		} else if r.t.Failed() && worker == r.worker {
			r.t.Logf("the worker's log:\n%s", output)
		}
	})
}

// start launches the worker and waits until it is ready and answers over NATS.
func (r *rig) start(flags ...string) {
	r.t.Helper()
	r.launch(flags...)
	r.awaitReady()
}

// awaitReadyz needs no connection of the test's to NATS.
func (r *rig) awaitReadyz() {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		require.False(r.t, r.worker.Exited(), r.worker.Output())
		if status, body := r.get("/readyz"); status != http.StatusOK {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
}

func (r *rig) awaitReady() {
	r.t.Helper()
	r.awaitReadyz()
	if r.nc == nil {
		r.connect()
	}
	testenv.Eventually(r.t, func() error {
		if !r.nc.IsConnected() {
			return nats.ErrDisconnected
		}
		_, err := r.nc.Request("$SRV.PING.rp-dag", nil, testenv.Patience/20)
		return err
	})
}

// stop sends SIGTERM and expects a clean exit.
func (r *rig) stop() {
	r.t.Helper()
	r.worker.Signal(syscall.SIGTERM)
	require.Zero(r.t, r.worker.Wait(r.t), r.worker.Output())
}

// get fetches a path from the worker. The status is zero if nothing answers.
func (r *rig) get(path string) (status int, body string) {
	resp, err := (&http.Client{Timeout: testenv.Patience}).Get("http://" + r.httpAddr + path)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	raw, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(raw)
}

// metric returns one series, named as /metrics spells it, labels included.
func (r *rig) metric(series string) float64 {
	r.t.Helper()
	_, page := r.get("/metrics")
	_, rest, found := strings.Cut(page, "\n"+series+" ")
	require.True(r.t, found, "no metric %s", series)
	line, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(line, 64)
	require.NoError(r.t, err)
	return value
}

type cliResult struct {
	stdout, stderr string
	code           int
}

// cli runs a command of the binary against the worker.
func (r *rig) cli(args ...string) cliResult {
	r.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := r.command(args...)
	cmd.Env = append(cmd.Env, "RPDAG_NATS="+r.natsURL, "RPDAG_HTTP="+r.httpAddr, "RPDAG_TIMEOUT="+testenv.Patience.String())
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.NoError(r.t, cmd.Start())
	hung := time.AfterFunc(5*testenv.Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	require.True(r.t, hung.Stop(), "rp-dag %v did not end:\n%s%s", args, &stdout, &stderr)
	return cliResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// mustCLI runs a command that has to succeed, and returns what it printed.
func (r *rig) mustCLI(args ...string) string {
	r.t.Helper()
	result := r.cli(args...)
	require.Zero(r.t, result.code, "rp-dag %v:\n%s%s", args, result.stdout, result.stderr)
	return result.stdout
}

// ctx ends after testenv.Patience.
func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	r.t.Cleanup(cancel)
	return ctx
}

// publish puts a raw message on a stream and waits for the PubAck.
func (r *rig) publish(subject, body string) {
	r.t.Helper()
	_, err := r.js.Publish(context.Background(), subject, []byte(body))
	require.NoError(r.t, err)
}

// awaitDrained waits until no stream has a backlog.
func (r *rig) awaitDrained() {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		status, err := client.Ask(context.Background(), r.client, wire.GetStatus, wire.Empty{})
		for _, s := range status.Streams {
			if s.Backlog > 0 || s.Error != "" {
				return fmt.Errorf("%+v", s)
			}
		}
		return err
	})
}

// ask runs a query that has to succeed.
func ask[Req, Reply any](r *rig, q wire.Query[Req, Reply], req Req) Reply {
	r.t.Helper()
	reply, err := client.Ask(context.Background(), r.client, q, req)
	require.NoError(r.t, err)
	return reply
}

// send sends a command that has to succeed.
func send[Req, Outcome any, P interface {
	*Req
	client.Message
}](r *rig, cmd wire.Command[Req, Outcome], req Req) Outcome {
	r.t.Helper()
	outcome, err := client.Send[Req, Outcome, P](context.Background(), r.client, cmd, req)
	require.NoError(r.t, err)
	return outcome
}
