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
	// Former is the id that a used dict.db brought to streams that did not know it, until it is settled whether
	// this deployment succeeds that one or is a copy beside it. Either way it has an id of its own, so the two
	// never write the same keys.
	Former string `json:"former,omitempty"`
}

// Deployment returns the id of the deployment, and that of the one which dict.db came from, until ForgetFormer.
// Both are empty until the lease is won, and on every partition but the first.
func (l *Lease) Deployment() (id, former string) {
	if d := l.deployment.Load(); d != nil {
		return d.ID, d.Former
	}
	return "", ""
}

// ForgetFormer records that the former deployment's keys have been taken over, or left to it.
func (l *Lease) ForgetFormer() { l.deployment.Store(&deployment{ID: l.deployment.Load().ID}) }

// Adopts reports whether the worker was started to take another's place.
func (l *Lease) Adopts() bool { return l.config.Adopt }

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
	case former.Applied == 0 && position.Applied > 0 && (found == nil || found.ID != stored):
		found = &deployment{ID: rand.Text(), Former: stored}
	case found == nil:
		// The first release recorded only the store's id, which is what that store takes for its deployment's.
		found = &deployment{ID: cmp.Or(former.ID, stored)}
	}
	l.deployment.Store(found)
	return nil
}

// saveDeployment copies the id into the next record, and into dict.db if that has another which is no longer needed.
func (l *Lease) saveDeployment() error {
	l.self.Deployment = l.deployment.Load()
	db := l.config.Stores[wire.StreamDict]
	if l.self.Deployment == nil || l.self.Deployment.Former != "" || db == nil || db.Err() != nil || db.Deployment() == l.self.Deployment.ID {
		return nil
	}
	return db.SetDeployment(l.self.Deployment.ID)
}
