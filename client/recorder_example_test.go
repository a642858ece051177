package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/worker"
)

func ExampleRecorder() {
	c, valkeyURL, stop := startLogExample()
	defer stop()
	ctx := context.Background()

	recorder, err := c.NewRecorder(client.RecorderConfig{Valkey: valkey.MustParseURL(valkeyURL)})
	if err != nil {
		panic(err)
	}
	run := recorder.Start("workflows/wf-order.js", client.RunOptions{Labels: map[string]string{"order": "42"}})
	run.Open("charge", 1490).Close("captured", nil)

	node, child := run.Delegate("ship", "workflows/wf-shipping.js", client.RunOptions{})
	failure := errors.New("the carrier is closed")
	child.Open("book-pickup", nil).Close(nil, failure)
	child.Close(failure)
	node.Close(nil, failure)
	run.Close(failure)
	if err := recorder.Close(ctx); err != nil {
		panic(err)
	}

	awaitExampleCommits(c)
	for row, err := range c.Rows(ctx, run.ID()) {
		if err != nil {
			panic(err)
		}
		fmt.Println(strings.Repeat("  ", row.Depth)+row.Node, row.State)
	}
	// Output:
	// charge done
	// ship failed
	//   book-pickup failed
}

// A child that another process runs still shows beneath its parent's node.
func ExampleRun_HandOff() {
	c, valkeyURL, stop := startLogExample()
	defer stop()
	ctx := context.Background()
	config := client.RecorderConfig{Valkey: valkey.MustParseURL(valkeyURL)}
	here, _ := c.NewRecorder(config)
	elsewhere, _ := c.NewRecorder(config)

	run := here.Start("workflows/wf-order.js", client.RunOptions{})
	node, handoff := run.HandOff("invoice", nil)

	// The handoff travels with the job, as JSON.
	child := elsewhere.StartChild(handoff, "workflows/wf-invoice.js", client.RunOptions{})
	child.Open("render-pdf", nil).Close(nil, nil)
	child.Close(nil)

	node.Close(nil, nil)
	run.Close(nil)
	if err := errors.Join(here.Close(ctx), elsewhere.Close(ctx)); err != nil {
		panic(err)
	}

	awaitExampleCommits(c)
	tree, err := c.Tree(ctx, wire.TreeRequest{ID: run.ID()})
	if err != nil {
		panic(err)
	}
	for _, run := range tree.Executions {
		fmt.Println(run.Workflow, run.Status)
	}
	// Output:
	// workflows/wf-order.js done
	// workflows/wf-invoice.js done
}

func ExampleClient_WatchRuns() {
	c, valkeyURL, stop := startLogExample()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	events, err := c.WatchRuns(ctx)
	if err != nil {
		panic(err)
	}

	recorder, _ := c.NewRecorder(client.RecorderConfig{Valkey: valkey.MustParseURL(valkeyURL)})
	defer func() { _ = recorder.Close(ctx) }()
	recorder.Start("workflows/wf-order.js", client.RunOptions{ID: "order-42"})

	fmt.Println((<-events).IDs)
	// Output: [order-42]
}

// startLogExample stands in for a deployment: a worker with its own NATS and Valkey.
func startLogExample() (c *client.Client, valkeyURL string, stop func()) {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	data, err := os.MkdirTemp("", "rp-dag-example-")
	check(err)
	w, err := worker.Open(worker.Config{
		Data: data, NATS: bus.Config{Listen: "127.0.0.1:0", Replicas: 1}, Valkey: "embedded", HTTP: "127.0.0.1:0",
		StallAfter: time.Hour, Partitions: 1, Getenv: func(string) string { return "" },
	}, zerolog.Nop())
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- w.Run(ctx) }()
	nc, err := nats.Connect(w.EmbeddedNATSURL(), nats.Timeout(time.Minute))
	check(err)
	c, err = client.New(nc)
	check(err)
	awaitExampleCommits(c)
	return c, "valkey://" + w.ValkeyAddr(), func() {
		nc.Close()
		cancel()
		check(errors.Join(<-stopped, w.Close(), os.RemoveAll(data)))
	}
}

// awaitExampleCommits waits for the outcome of an empty announcement, which follows all earlier ones.
func awaitExampleCommits(c *client.Client) {
	if _, err := client.Send(context.Background(), c, wire.CommitLog, wire.Announcement{Keys: []string{}}); err != nil {
		panic(err)
	}
}
