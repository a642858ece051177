package runlog

var doomedKey = []byte("doomed")

// Doomed returns the root of the tree that is partly removed, or nil.
func (s *Snapshot) Doomed() *Summary {
	return s.Run(s.tx.Bucket(stateBucket).Get(doomedKey))
}

// SetDoomed records the root of a tree whose removal spans transactions. An empty id says that none does.
func (w *Writer) SetDoomed(id string) {
	w.ok(w.tx.Bucket(stateBucket).Put(doomedKey, []byte(id)))
}
