package projection

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// An ownerMark says in Valkey who owns a dictionary's keys.
type ownerMark struct {
	Deployment string `json:"deployment"`
	// Location is for people. It follows the deployment's worker.
	Location string `json:"location"`
	// Since, in Unix milliseconds, tells one claim of a deployment from its next.
	Since int64 `json:"since"`
}

// decodeMark takes a value that is no mark for that of an unknown owner.
func decodeMark(value string) (m ownerMark) {
	if json.Unmarshal([]byte(value), &m) != nil || m.Deployment == "" {
		return ownerMark{Deployment: "unknown", Location: "an unknown place"}
	}
	return m
}

func (m ownerMark) encode() string {
	encoded, _ := json.Marshal(m)
	return string(encoded)
}

func (m ownerMark) sameClaim(other ownerMark) bool {
	return m.Deployment == other.Deployment && m.Since == other.Since
}

// A foreign dictionary has a name whose keys in Valkey belong to another deployment, so none is written.
// It stays foreign when the mark goes: after a flush the owner must not lose a race for its own keys.
type foreign struct {
	ID    wire.DictionaryID
	Owner ownerMark
	// TakeOver is an order to take the keys. It holds against this claim only, so that a replay of the
	// command cannot take them from an owner who has taken them back.
	TakeOver bool
}

const foreignPrefix = "foreign "

func foreignKey(id wire.DictionaryID) []byte { return []byte(foreignPrefix + stateKey(id)) }

func (f foreign) reason() string {
	return fmt.Sprintf("its keys belong to another deployment, whose worker is at %s and claimed them at %s",
		wire.Clip(f.Owner.Location, 512), time.UnixMilli(f.Owner.Since).UTC().Format(time.RFC3339))
}

func (s snapshot) foreigners() (map[wire.DictionaryID]foreign, error) {
	all := map[wire.DictionaryID]foreign{}
	for _, raw := range scan(store.BucketOf(s.tx, writerBucket), []byte(foreignPrefix), "") {
		var f foreign
		if err := json.Unmarshal(raw, &f); err != nil {
			return nil, err
		}
		all[f.ID] = f
	}
	return all, nil
}

func (ed *edit) saveForeign(f foreign) error {
	return store.PutJSON(store.BucketOf(ed.tx, writerBucket), foreignKey(f.ID), f)
}

func (ed *edit) forgetForeign(id wire.DictionaryID) error {
	return store.BucketOf(ed.tx, writerBucket).Delete(foreignKey(id))
}

// orderTakeOver does nothing to a dictionary that is not known to be foreign.
func (ed *edit) orderTakeOver(id wire.DictionaryID) error {
	foreigners, err := ed.foreigners()
	f, found := foreigners[id]
	if !found {
		return err
	}
	f.TakeOver = true
	return ed.saveForeign(f)
}

// needingMarks returns the dictionaries whose keys the writer would write or remove.
func (s snapshot) needingMarks(jobs []*job) map[wire.DictionaryID]bool {
	needing := map[wire.DictionaryID]bool{}
	for _, d := range s.all {
		if d.inValkey() {
			needing[d.id] = true
		}
	}
	for _, j := range jobs {
		if j.Strays != nil {
			needing[j.id()] = true
		}
	}
	return needing
}

// clearLeftovers has Valkey cleared of a dictionary that is not projected, or that the store has never known.
func (ed *edit) clearLeftovers(id wire.DictionaryID) (*wire.Job, error) {
	if ed.byName[id] == nil {
		if err := ed.save(state{Definition: wire.Definition{Bundle: id.Bundle, Name: id.Dictionary}}); err != nil {
			return nil, err
		}
	}
	return ed.startPass(ed.byName[id], wire.JobRepair)
}
