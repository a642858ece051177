package cli

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
	"github.com/rp-dag/rp-dag/internal/version"
	"github.com/rp-dag/rp-dag/retention"
	"github.com/rp-dag/rp-dag/triggers/firing"
	"github.com/rp-dag/rp-dag/worker"
)

// defaultConfig is the worker that no flag has changed.
func defaultConfig() worker.Config {
	return worker.Config{
		Data:       "./rp-dag-data",
		NATS:       bus.Config{Listen: "127.0.0.1:4222", Replicas: 1},
		Valkey:     "valkey://127.0.0.1:6379",
		HTTP:       "127.0.0.1:7450",
		Retention:  retention.Limits{MaxRuns: 5000, MaxBytes: 8 << 30},
		StallAfter: time.Hour,
		Mask:       mask.Default(),
		Partitions: 1,
		Firings:    firing.Timing{AckWait: firing.DefaultAckWait, FirstPause: firing.DefaultFirstPause},
		Getenv:     os.Getenv,

		MetricWorkflows: 500,
	}
}

func newServeCommand(a *app) *cobra.Command {
	config, level := defaultConfig(), "info"
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the worker",
		Long:  "Run the worker. Each flag is also an environment variable: --max-runs is RPDAG_MAX_RUNS.",
		Example: `  rp-dag serve
  rp-dag serve --nats nats://nats:4222 --valkey valkey://valkey:6379 --data /var/lib/rp-dag
  RPDAG_MAX_RUNS=0 RPDAG_MAX_AGE=7d rp-dag serve`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, err := newLogger(level)
			if err != nil {
				return err
			}
			config.NATS.URL, config.NATS.Domain, config.NATS.Credentials = a.nats.URL, a.nats.Domain, a.nats.Credentials
			return serve(cmd.Context(), config, log)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	addWorkerFlags(flags, &config)
	flags.StringVar(&level, "log-level", level, "debug, info, warn or error")
	alsoFromEnvironment(flags)
	return cmd
}

func addWorkerFlags(flags *pflag.FlagSet, c *worker.Config) {
	flags.StringVar(&c.Data, "data", c.Data, "folder for the store files and the embedded NATS")
	flags.StringVar(&c.NATS.Listen, "nats-listen", c.NATS.Listen, "address of the embedded NATS")
	flags.StringVar(&c.Valkey, "valkey", c.Valkey, `Valkey or Redis URL, or "embedded" for a stand-in to try things with`)
	flags.StringVar(&c.HTTP, "http", c.HTTP, "address of the console, /api/v1, /metrics, /healthz and /readyz")
	flags.StringVar(&c.Token, "token", "", "token that HTTP callers must present; needed to listen beyond loopback")
	flags.StringVar(&c.ReadToken, "read-token", "", "a second token that may only read")
	flags.Var((*maskFlag)(c.Mask), "mask", `field names whose values read "[masked]"; *x is any name that ends in x, @default the defaults, '' none`)
	flags.IntVar(&c.Retention.MaxRuns, "max-runs", c.Retention.MaxRuns, "runs to keep, child runs counted; 0 lifts the cap")
	flags.Var((*durationFlag)(&c.Retention.MaxAge), "max-age", "remove trees last written longer ago, such as 7d; off by default")
	flags.Var((*sizeFlag)(&c.Retention.MaxBytes), "max-bytes", "live bytes of log to keep; 0 lifts the cap")
	flags.Var((*durationFlag)(&c.StallAfter), "stall-after", "silence after which an open run counts as stalled")
	flags.Var((*durationFlag)(&c.Firings.AckWait), "firing-timeout", "silence of a runtime after which its firing goes to another")
	flags.Var((*durationFlag)(&c.Firings.FirstPause), "firing-pause", "pause after a handler's first failure; each later one is three times as long")
	flags.BoolVar(&c.KeepCache, "keep-cache", false, "leave entries in Valkey until they expire, so a replay can rebuild a lost store")
	flags.BoolVar(&c.Adopt, "adopt", false, "take the place of another store: take over its streams and its keys in Valkey, and rebuild")
	flags.BoolVar(&c.AcceptLoss, "accept-loss", false, "rebuild triggers and dictionaries even from a stream that lacks some of its messages")
	flags.IntVar(&c.NATS.Replicas, "replicas", c.NATS.Replicas, "copies of each stream in a NATS cluster")
	flags.IntVar(&c.Partitions, "partitions", c.Partitions, "number of log partitions")
	flags.IntVar(&c.Partition, "partition", 0, "the partition that this worker owns, from 0")
	flags.IntVar(&c.MetricWorkflows, "metric-workflows", c.MetricWorkflows, "workflows that have metrics of their own")
	flags.StringVar(&c.OTLPEndpoint, "otlp-endpoint", "", "`URL` of an OpenTelemetry collector that gets each finished tree as a trace")
	flags.BoolVar(&c.OTLPPayloads, "otlp-payloads", false, "put params, input and result into the traces, masked")
	addValkeyCredentialFlags(flags, &c.ValkeyCredentials)
}

func addValkeyCredentialFlags(flags *pflag.FlagSet, c *valkeyconn.Credentials) {
	flags.StringVar(&c.User, "valkey-user", "", "Valkey ACL user")
	flags.StringVar(&c.Password, "valkey-password", "", "Valkey password")
	flags.StringVar(&c.CA, "valkey-ca", "", "`file` of the authorities that sign Valkey's certificate")
	flags.StringVar(&c.Cert, "valkey-cert", "", "`file` of the client certificate for Valkey")
	flags.StringVar(&c.Key, "valkey-key", "", "`file` of that certificate's key")
	flags.StringVar(&c.SentinelUser, "valkey-sentinel-user", "", "ACL user on the Sentinels")
	flags.StringVar(&c.SentinelPassword, "valkey-sentinel-password", "", "password on the Sentinels")
}

func serve(ctx context.Context, config worker.Config, log zerolog.Logger) error {
	collectSeldom()
	if err := worker.Migrate(ctx, config, log); err != nil {
		return err
	}
	w, err := worker.Open(config, log)
	if err != nil {
		return err
	}
	started := log.Info().Str("version", version.String()).Str("console", "http://"+w.HTTPAddr()).Str("valkey", w.ValkeyAddr())
	if url := w.EmbeddedNATSURL(); url != "" {
		started.Str("nats", url)
	}
	started.Str("data", config.Data).Msg("started")
	if err := errors.Join(w.Run(ctx), w.Close()); err != nil {
		return err
	}
	log.Info().Msg("stopped")
	return nil
}

// newLogger logs to standard error: readably on a terminal, and as JSON otherwise.
func newLogger(levelName string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Nop(), usageErrorf("--log-level must be debug, info, warn or error, not %q", levelName)
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	log := zerolog.New(os.Stderr)
	if term.IsTerminal(os.Stderr) {
		log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly, NoColor: !term.WantsColour(os.Stderr)})
	}
	return log.Level(level).With().Timestamp().Logger(), nil
}
