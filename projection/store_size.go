package projection

import bolt "go.etcd.io/bbolt"

// DataBytes is about the size of all records, without the indexes and the history. It visits each of their pages.
func DataBytes(tx *bolt.Tx) int64 { return int64(tx.Bucket(bodiesBucket).Stats().LeafInuse) }
