package store

import (
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MaxOutcomes is how many request ids a file remembers.
const MaxOutcomes = 10_000

var (
	outcomesBucket     = []byte("outcomes")
	outcomeOrderBucket = []byte("outcome-order")
)

// Outcome returns what a remembered request was answered, or nil. The bytes die with tx.
func Outcome(tx *bolt.Tx, requestID string) []byte {
	outcome, err := BucketOf(tx, outcomesBucket).Lookup([]byte(requestID))
	if err != nil {
		// The request must still not be carried out twice.
		outcome, _ = wire.Encode(wire.Result{Error: wire.Errorf(wire.Internal, "the request was handled, but its stored outcome is damaged")})
	}
	return outcome
}

// RememberOutcome keeps the answer to a new request and forgets the oldest beyond MaxOutcomes.
func RememberOutcome(tx *bolt.Tx, requestID string, outcome []byte) error {
	outcomes := BucketOf(tx, outcomesBucket)
	if err := outcomes.Put([]byte(requestID), outcome); err != nil {
		return err
	}
	dropped, err := pushRing(BucketOf(tx, outcomeOrderBucket), []byte(requestID), MaxOutcomes)
	if err != nil || dropped == nil {
		return err
	}
	return outcomes.Delete(dropped)
}

// mendOutcomes forgets the outcomes that are not listed, and takes those that are gone off the list.
func mendOutcomes(tx *bolt.Tx) error {
	outcomes, order := BucketOf(tx, outcomesBucket), BucketOf(tx, outcomeOrderBucket)
	listed := map[string]bool{}
	err := deleteRows(order, func(_, requestID []byte) bool {
		listed[string(requestID)] = true
		return outcomes.Get(requestID) == nil
	})
	if err != nil {
		return err
	}
	return deleteRows(outcomes, func(requestID, _ []byte) bool { return !listed[string(requestID)] })
}

func deleteRows(b Bucket, unwanted func(key, value []byte) bool) error {
	var keys [][]byte
	c := b.Cursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if unwanted(key, value) {
			keys = append(keys, slices.Clone(key))
		}
	}
	for _, key := range keys {
		if err := b.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
