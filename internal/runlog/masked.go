package runlog

import (
	"bytes"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
)

// Secrets are stored as they came and hidden on the way out, by Log.Mask. An entry's content has these ways
// out: Entry.Abridged, Entry.Masked and Snapshot.Label, which mask, and Entry.Bytes and Summary.StoredLabel,
// which do not.

// Abridged returns the entry as a JSON object without its fields over MaxField, and with its secrets masked.
// It is cheap for an entry of any size, unless its error is long. The Object lasts until the Snapshot's next Abridged.
func (e Entry) Abridged() Abridged {
	abridged := e.storedAbridged()
	hider := e.snapshot.mask
	// Cutting an error may have parted a secret from what gives it away.
	if !hider.IsOff() && abridged.Omitted["error"] > 0 && e.Intact() {
		return abridge(string(entryObject(e.Masked())))
	}
	abridged.Object = hider.EntryUsing(&e.snapshot.maskBuffer, abridged.Object)
	return abridged
}

// Masked returns the whole entry as the runtime wrote it, but for its secrets.
func (e Entry) Masked() []byte {
	whole := e.Bytes(0, e.Size)
	object := bytes.TrimPrefix(whole, []byte(wire.EntryMagic))
	masked := e.snapshot.mask.Entry(object)
	if len(object) == len(whole) {
		return masked
	}
	if bytes.Equal(masked, object) {
		return whole
	}
	return append([]byte(wire.EntryMagic), masked...)
}

func entryObject(entry []byte) []byte {
	return bytes.Trim(bytes.TrimPrefix(entry, []byte(wire.EntryMagic)), jsonvalid.Space)
}

// Label returns one label of a run as a reader may see it. A value that is not a string is given as its JSON.
func (s *Snapshot) Label(run *Summary, name string) ([]byte, bool) {
	value, found := run.StoredLabel(name)
	if !found {
		return nil, false
	}
	return s.maskLabel(name, value), true
}

func (s *Snapshot) maskLabel(name string, value []byte) []byte {
	switch {
	case s.mask.Hides(name):
		return []byte(mask.Text)
	case len(value) > 0 && (value[0] == '{' || value[0] == '['):
		value = s.mask.JSON(value)
	}
	return s.mask.InText(value)
}
