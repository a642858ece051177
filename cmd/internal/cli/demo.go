package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/cmd/internal/demo"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
	"github.com/rp-dag/rp-dag/worker"
)

func newDemoCommand() *cobra.Command {
	config := defaultConfig()
	config.Valkey, config.Getenv = valkeyconn.Embedded, demo.Getenv
	// Room for the sample past beside hours of new runs, and a stalled run to look at soon.
	config.Retention.MaxRuns, config.StallAfter = 50_000, 30*time.Second
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a worker with everything embedded, and a sample shop that keeps it busy",
		Long: `Run a worker with everything embedded, and a sample shop that keeps it busy.
It needs no NATS and no Valkey, touches none that you have, and leaves nothing behind.`,
		Example: `  rp-dag demo
  rp-dag demo --http 127.0.0.1:8450 --nats-listen 127.0.0.1:5222`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("nats") {
				return usageErrorf("the demo never uses an outside NATS; leave out --nats, or move its own with --nats-listen")
			}
			if config.Data, err = os.MkdirTemp("", "rp-dag-demo-"); err != nil {
				return err
			}
			// Neither a closed pipe nor a closed terminal may keep the folder from being removed.
			signal.Ignore(syscall.SIGPIPE)
			ctx, stop := cmd.Context(), func() {}
			if underNohup := signal.Ignored(syscall.SIGHUP); !underNohup {
				ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
			}
			defer stop()
			return errors.Join(runDemo(ctx, config, cmd.OutOrStdout()), os.RemoveAll(config.Data))
		},
	}
	cmd.Flags().StringVar(&config.HTTP, "http", config.HTTP, "address of the console")
	cmd.Flags().StringVar(&config.NATS.Listen, "nats-listen", config.NATS.Listen, "address of the embedded NATS")
	cmd.Flags().StringVar(&config.Token, "token", "", "token that HTTP callers must present; needed to listen beyond loopback")
	alsoFromEnvironment(cmd.Flags())
	return cmd
}

func runDemo(ctx context.Context, config worker.Config, out io.Writer) error {
	log, err := newLogger("warn")
	if err != nil {
		return err
	}
	collectSeldom()
	w, err := worker.Open(config, log)
	if err != nil {
		return err
	}
	// The worker outlives the shop, whose last entries it takes.
	working, stopWorker := context.WithCancel(context.WithoutCancel(ctx))
	both, playing := errgroup.WithContext(ctx)
	both.Go(func() error { return w.Run(working) })
	both.Go(func() error {
		defer stopWorker()
		if err := playShop(playing, w, out); playing.Err() == nil {
			return err
		}
		return nil
	})
	return errors.Join(both.Wait(), w.Close())
}

func playShop(ctx context.Context, w *worker.Worker, out io.Writer) error {
	nc, err := nats.Connect(w.EmbeddedNATSURL(), nats.Name("rp-dag demo"))
	if err != nil {
		return err
	}
	defer nc.Close()
	c, err := client.New(nc)
	if err != nil {
		return err
	}
	if err := awaitCaughtUp(ctx, c); err != nil {
		return err
	}
	shop, err := demo.Start(ctx, nc, valkey.ClientOption{InitAddress: []string{w.ValkeyAddr()}, ForceSingleClient: true})
	if err != nil {
		return err
	}
	if awaitCaughtUp(ctx, c) == nil {
		printDemoGuide(out, w, shop)
	}
	<-ctx.Done()
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	return shop.Stop(stopping)
}

// awaitCaughtUp waits until the worker is ready and has no backlog.
func awaitCaughtUp(ctx context.Context, c *client.Client) error {
	for {
		status, err := c.Status(ctx)
		var backlog uint64
		for _, stream := range status.Streams {
			backlog += stream.Backlog
		}
		if err == nil && status.Ready && backlog == 0 {
			return nil
		}
		if err := retry.Pause(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func printDemoGuide(out io.Writer, w *worker.Worker, shop *demo.Runtime) {
	_, _ = fmt.Fprintf(out, `The rp-dag demo is running: a sample shop with a month of orders, and new ones coming in.

  Console  http://%s
  NATS     %s
  Valkey   valkey://%s (a stand-in inside this process)

Open the console, or try these in another terminal:

`, w.HTTPAddr(), w.EmbeddedNATSURL(), w.ValkeyAddr())
	steps := term.NewTable(out)
	if url := w.EmbeddedNATSURL(); url != nats.DefaultURL || os.Getenv("RPDAG_NATS") != "" {
		steps.Row("  export RPDAG_NATS="+url, "# talk to this demo")
	}
	for _, step := range [][2]string{
		{"runs list", "the newest runs"},
		{fmt.Sprintf("runs list --label order=%d", demo.FailedOrder), "what became of one order"},
		{"runs show " + shop.FailedRun, "why it failed"},
		{"runs diff " + shop.FailedRun, "beside a run that went well"},
		{"runs show -f " + shop.LiveRun, "a long run, live"},
		{"stats", "the last 30 days"},
		{"dict get spacecraft ISS --locale en", "a record with the labels of its foreign keys"},
		{"triggers list", "what starts the runs"},
		{"firings list", "what each event came to, and why"},
		{"triggers disable " + demo.OrderTrigger, "no new order is fulfilled until you enable it"},
	} {
		// The name that started the demo also works where rp-dag is not on PATH.
		steps.Row("  "+os.Args[0]+" "+step[0], "# "+step[1])
	}
	_ = steps.Flush()
	_, _ = fmt.Fprintln(out, "\nCtrl-C stops the demo and removes its data.")
}
