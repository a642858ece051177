package bus

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/disk"
)

// The server's codes for what a limit of its own, or of the account, refuses.
const (
	errNoStorage      jetstream.ErrorCode = 10047
	errBoundRequired  jetstream.ErrorCode = 10113
	errTooManyPending jetstream.ErrorCode = 10121
	errBoundTooLarge  jetstream.ErrorCode = 10122
)

const (
	// minStreamBytes is as far as a bound is lowered to fit a small disk or account.
	minStreamBytes = 4 << 20
	// These are given to streams that are declared without a bound, if the account demands one.
	triggerStreamBytes = 64 << 20
	otherStreamBytes   = 1 << 30

	// accountTimeout is short because a user who may not ask for the account's limits gets no answer.
	accountTimeout = 300 * time.Millisecond
)

func refusalCode(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// createStream fits the stream's bound to the disk and the account. A bound reserves that much of the
// account's storage, so streams are made one at a time, and each leaves room for those after it.
func (b *Bus) createStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	select {
	case b.creating <- struct{}{}:
		defer func() { <-b.creating }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Another caller may have made it meanwhile, with a bound that would be worked out differently now.
	stream, err := b.JetStream.Stream(ctx, config.Name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return stream, err
	}
	config.Replicas = b.config.Replicas
	for {
		if config.MaxBytes > minStreamBytes {
			config.MaxBytes = min(config.MaxBytes, max(b.fairBound(ctx), minStreamBytes))
		}
		stream, err := b.JetStream.CreateStream(ctx, config)
		switch code := refusalCode(err); {
		case code == errBoundRequired && config.MaxBytes <= 0:
			config.MaxBytes = requiredBound(config.Name)
		case code != errNoStorage && code != errBoundTooLarge, config.MaxBytes <= minStreamBytes:
			return stream, err
		case b.limited:
			// The account's limits are not to be had, or it is the server itself that lacks room.
			config.MaxBytes = max(config.MaxBytes/4, minStreamBytes)
		}
		b.limited = true
	}
}

func requiredBound(stream string) int64 {
	if stream == wire.StreamTriggers {
		return triggerStreamBytes
	}
	return otherStreamBytes
}

// fairBound is the most that one new stream should take: a sixteenth of the disk that the embedded
// server shares with the stores, or a quarter of what a limited account has not reserved yet.
func (b *Bus) fairBound(ctx context.Context) int64 {
	const unknown = 1 << 62
	if b.embedded != nil {
		if usage, err := disk.Measure(b.config.Dir); err == nil {
			return usage.Total / 16
		}
	}
	if !b.limited {
		return unknown
	}
	ctx, cancel := context.WithTimeout(ctx, accountTimeout)
	defer cancel()
	account, err := b.JetStream.AccountInfo(ctx)
	if err != nil {
		return unknown
	}
	// An account with a tier for each number of replicas counts one copy, and any other counts all.
	tier, copies := account.Tier, int64(b.config.Replicas)
	if own, ok := account.Tiers["R"+strconv.Itoa(b.config.Replicas)]; ok {
		tier, copies = own, 1
	}
	bound := int64(unknown)
	if tier.Limits.MaxStore > 0 {
		bound = (tier.Limits.MaxStore - int64(tier.ReservedStore)) / 4 / max(copies, 1)
	}
	if tier.Limits.StoreMaxStreamBytes > 0 {
		bound = min(bound, tier.Limits.StoreMaxStreamBytes)
	}
	return bound
}

var lastNumber = regexp.MustCompile(`\d+$`)

// PutConsumer creates or updates a consumer, with a lower MaxAckPending if the server, the account or the
// stream allows less.
func PutConsumer(
	ctx context.Context, stream jetstream.Stream, config jetstream.ConsumerConfig,
) (jetstream.Consumer, error) {
	for {
		consumer, err := stream.CreateOrUpdateConsumer(ctx, config)
		if refusalCode(err) != errTooManyPending {
			return consumer, err
		}
		// Only the refusal tells the server's own limit.
		allowed, _ := strconv.Atoi(lastNumber.FindString(err.Error()))
		if allowed == 0 || allowed >= config.MaxAckPending {
			return nil, err
		}
		config.MaxAckPending = allowed
	}
}

// A PullOption suits both Consume and Messages.
type PullOption interface {
	jetstream.PullConsumeOpt
	jetstream.PullMessagesOpt
}

// PullLimit keeps about so many bytes on their way from a consumer, in requests that the server allows.
func PullLimit(consumer jetstream.Consumer, bytes int) PullOption {
	if batch := consumer.CachedInfo().Config.MaxRequestBatch; batch > 0 {
		return jetstream.PullMaxMessagesWithBytesLimit(batch, bytes)
	}
	// This asks for a million messages at a time.
	return jetstream.PullMaxBytes(bytes)
}
