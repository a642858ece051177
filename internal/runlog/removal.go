package runlog

var partlyRemovedKey = []byte("doomed")

// PartlyRemovedRoot returns the root of the tree that is partly removed, or nil.
func (s *Snapshot) PartlyRemovedRoot() *Summary {
	return s.Run(s.tx.Bucket(stateBucket).Get(partlyRemovedKey))
}

// SetPartlyRemovedRoot records the root of a tree whose removal spans transactions. An empty id says that none does.
func (w *Writer) SetPartlyRemovedRoot(id string) {
	w.ok(w.tx.Bucket(stateBucket).Put(partlyRemovedKey, []byte(id)))
}
