package valkeyconn

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// CallTimeout bounds one round trip to Valkey, however many commands it carries.
const CallTimeout = 15 * time.Second

// Call sends the commands in one round trip. Each reply carries its own error.
func Call(ctx context.Context, client valkey.CommandClient, commands ...valkey.Completed) []valkey.ValkeyResult {
	if len(commands) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return client.DoMulti(ctx, commands...)
}

// A Connect gives the client for the next round trip, or says why there is none.
type Connect func() (valkey.Client, error)

// CallEach sends one command for each item, in one round trip. The error is that of connect.
func CallEach[T any](
	ctx context.Context, connect Connect, items []T, command func(valkey.Builder, T) valkey.Completed,
) ([]valkey.ValkeyResult, error) {
	if len(items) == 0 {
		return nil, nil
	}
	client, err := connect()
	if err != nil {
		return nil, err
	}
	commands := make(valkey.Commands, len(items))
	for i, item := range items {
		commands[i] = command(client.B(), item)
	}
	return Call(ctx, client, commands...), nil
}

// FirstError returns the error of the first reply that has one.
func FirstError(replies []valkey.ValkeyResult) error {
	for _, reply := range replies {
		if err := reply.Error(); err != nil {
			return err
		}
	}
	return nil
}

// IsWrongType reports whether Valkey refused a command because its key holds another kind of value.
func IsWrongType(err error) bool { return refusedWith(err, "WRONGTYPE") }

// IsFull reports whether Valkey refused a write because it is at its maxmemory.
func IsFull(err error) bool { return refusedWith(err, "OOM") }

// IsForbidden reports whether the user's ACL does not allow a command or its key.
func IsForbidden(err error) bool { return refusedWith(err, "NOPERM") }

// isDenied reports whether the user may not call a command, or the server lacks it or its option.
func isDenied(err error) bool {
	return IsForbidden(err) || refusedWith(err, "unknown command") || refusedWith(err, "section")
}

func refusedWith(err error, prefix string) bool {
	refusal, ok := errors.AsType[*valkey.ValkeyError](err)
	return ok && strings.HasPrefix(refusal.Error(), prefix)
}

// IsCluster reports whether the client spreads its keys over the slots of a cluster.
func IsCluster(client valkey.Client) bool { return client.Mode() == valkey.ClientModeCluster }
