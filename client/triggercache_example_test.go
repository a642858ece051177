package client_test

import (
	"context"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client"
)

func ExampleTriggerCache() {
	nc, err := nats.Connect(nats.DefaultURL, nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(nc)
	if err != nil {
		log.Fatal(err)
	}
	cache := c.NewTriggerCache(client.TriggerCacheConfig{
		Handler: func(f client.Firing) {
			log.Printf("start %s with %s for %s", f.Trigger.Script, f.Trigger.Params, f.Event.Data)
		},
		OnError: func(err error) { log.Print(err) },
	})
	if err := cache.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
