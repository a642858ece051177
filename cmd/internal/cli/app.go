package cli

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

// app is what all commands share: the global flags and the connection to the worker.
type app struct {
	nats    bus.Config
	json    bool
	timeout time.Duration

	// flagsRead is set once the command line has been accepted. Any error before that is bad usage.
	flagsRead bool
	conn      *nats.Conn
}

func (a *app) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&a.nats.URL, "nats", "", "NATS URL(s); without it, serve embeds a server and the other commands use "+nats.DefaultURL)
	flags.StringVar(&a.nats.Domain, "nats-domain", "", "JetStream domain of the streams, if they are beyond a leaf node")
	c := &a.nats.Credentials
	flags.StringVar(&c.Token, "nats-token", "", "NATS token")
	flags.StringVar(&c.User, "nats-user", "", "NATS user")
	flags.StringVar(&c.Password, "nats-password", "", "that user's password")
	flags.StringVar(&c.Creds, "nats-creds", "", "NATS credentials `file`")
	flags.StringVar(&c.NKey, "nats-nkey", "", "`file` of a NATS user's NKey seed")
	flags.StringVar(&c.CA, "nats-ca", "", "`file` of the authorities that sign NATS's certificate")
	flags.StringVar(&c.Cert, "nats-cert", "", "`file` of the client certificate for NATS")
	flags.StringVar(&c.Key, "nats-key", "", "`file` of that certificate's key")
	flags.DurationVar(&a.timeout, "timeout", 10*time.Second, "how long to wait for each answer from the worker")
	alsoFromEnvironment(flags)
	flags.BoolVar(&a.json, "json", false, "print JSON for scripts")
}

// connect returns a client on the command's one connection to NATS. It waits --timeout for each reply.
func (a *app) connect() (*client.Client, error) {
	if a.conn == nil {
		conn, err := bus.Dial(a.nats, nats.Name("rp-dag CLI"))
		switch {
		case errors.Is(err, nats.ErrNoServers):
			return nil, wire.Errorf(wire.Unavailable, "cannot reach NATS; start a worker with 'rp-dag serve', or name its NATS with --nats")
		case errors.Is(err, bus.ErrUnreachable):
			return nil, wire.Errorf(wire.Unavailable, "%v; check --nats, and the credentials and certificates given for it", err)
		case err != nil:
			return nil, usageErrorf("%v", err)
		}
		a.conn = conn
	}
	c, err := client.NewWithDomain(a.conn, a.nats.Domain)
	if err != nil {
		return nil, err
	}
	return c.WithQueryTimeout(a.timeout), nil
}

func (a *app) disconnect() {
	if a.conn != nil {
		a.conn.Close()
	}
}

// withWorker gives the whole of call no longer than --timeout.
func (a *app) withWorker(ctx context.Context, call func(context.Context, *client.Client) error) error {
	c, err := a.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	return call(ctx, c)
}

func ask[Req, Reply any](ctx context.Context, a *app, q wire.Query[Req, Reply], req Req) (reply Reply, err error) {
	c, err := a.connect()
	if err != nil {
		return reply, err
	}
	return client.Ask(ctx, c, q, req)
}

func send[Req, Outcome any, P interface {
	*Req
	client.Message
}](ctx context.Context, a *app, cmd wire.Command[Req, Outcome], req Req) (outcome Outcome, err error) {
	err = a.withWorker(ctx, func(ctx context.Context, c *client.Client) (err error) {
		outcome, err = client.Send[Req, Outcome, P](ctx, c, cmd, req)
		return err
	})
	return outcome, err
}
