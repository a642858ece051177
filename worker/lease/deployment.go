package lease

import (
	"cmp"
	"crypto/rand"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A deployment is a set of streams and the stores that own them, one after the other. Valkey knows the
// owner of a dictionary's keys by its id. The id is in both the lease and dict.db, so it outlives the
// loss of either.
type deployment struct {
	ID string `json:"id"`
	// Inherited means that the id came with a used dict.db to streams that did not know it. That is
	// a recovery, unless the deployment that the file was copied from still runs.
	Inherited bool `json:"inherited,omitempty"`
}

// Deployment returns the id of the deployment, and whether it may be that of another which still runs.
// The id is empty until the lease is won, and on every partition but the first.
func (l *Lease) Deployment() (id string, inherited bool) {
	if d := l.deployment.Load(); d != nil {
		return d.ID, d.Inherited
	}
	return "", false
}

// KeepDeployment records that an inherited id is this deployment's alone.
func (l *Lease) KeepDeployment() { l.deployment.Store(&deployment{ID: l.deployment.Load().ID}) }

// RenameDeployment gives up an inherited id for a new one.
func (l *Lease) RenameDeployment() { l.deployment.Store(&deployment{ID: rand.Text()}) }

// Location is the worker's host and data folder.
func (l *Lease) Location() string { return l.location }

// findDeployment prefers what the streams say, unless no dictionary has ever come through them.
func (l *Lease) findDeployment(current Record) error {
	db, former := l.config.Stores[wire.StreamDict], current.Stores[wire.StreamDict]
	found := current.Deployment
	if db == nil || db.Err() != nil {
		l.deployment.Store(found)
		return nil
	}
	position, err := db.Position()
	if err != nil {
		return err
	}
	stored := db.Deployment()
	switch {
	case former.Applied == 0 && position.Applied > 0:
		found = &deployment{ID: stored, Inherited: true}
	case found == nil:
		// The first release recorded only the store's id, which is what that store takes for its deployment's.
		found = &deployment{ID: cmp.Or(former.ID, stored)}
	}
	l.deployment.Store(found)
	return nil
}

// saveDeployment copies the id into the next record, and into dict.db if that has another.
func (l *Lease) saveDeployment() error {
	l.self.Deployment = l.deployment.Load()
	db := l.config.Stores[wire.StreamDict]
	if l.self.Deployment == nil || db == nil || db.Err() != nil || db.Deployment() == l.self.Deployment.ID {
		return nil
	}
	return db.SetDeployment(l.self.Deployment.ID)
}
