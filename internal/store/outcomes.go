package store

import bolt "go.etcd.io/bbolt"

// MaxOutcomes is how many request ids a file remembers.
const MaxOutcomes = 10_000

var (
	outcomesBucket     = []byte("outcomes")
	outcomeOrderBucket = []byte("outcome-order")
)

// Outcome returns what a remembered request was answered, or nil. The bytes die with tx.
func Outcome(tx *bolt.Tx, requestID string) []byte {
	return tx.Bucket(outcomesBucket).Get([]byte(requestID))
}

// RememberOutcome keeps the answer to a new request and forgets the oldest beyond MaxOutcomes.
func RememberOutcome(tx *bolt.Tx, requestID string, outcome []byte) error {
	outcomes := tx.Bucket(outcomesBucket)
	if err := outcomes.Put([]byte(requestID), outcome); err != nil {
		return err
	}
	dropped, err := pushRing(tx.Bucket(outcomeOrderBucket), []byte(requestID), MaxOutcomes)
	if err != nil || dropped == nil {
		return err
	}
	return outcomes.Delete(dropped)
}
