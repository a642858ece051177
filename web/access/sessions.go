package access

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	sessionLife = 12 * time.Hour
	// Past maxSessions of one role, its oldest ends.
	maxSessions = 1000
)

// sessions are the browsers that are signed in to one worker. They are kept in a file, so that a restart signs
// nobody out. The file is no store: if it is lost or cut short, people sign in again.
type sessions struct {
	path string

	mu sync.Mutex
	// CookieName is this worker's own, since browsers share cookies among all ports of a host.
	CookieName string    `json:"cookieName"`
	Open       []session `json:"open"`
}

type session struct {
	// Proof is the cookie's value signed with the token. So the file gives away neither, and changing a token
	// ends its sessions.
	Proof   string    `json:"proof"`
	Role    Role      `json:"role"`
	Expires time.Time `json:"expires"`
}

func loadSessions(path string) *sessions {
	s := &sessions{path: path}
	raw, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(raw, s) != nil || s.CookieName == "" {
		s.CookieName, s.Open = "rpdag_session_"+rand.Text()[:8], nil
	}
	return s
}

func (s *sessions) has(proof string, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.Open, func(open session) bool { return open.Proof == proof && now.Before(open.Expires) })
}

func (s *sessions) add(proof string, role Role, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := 0
	// The newest come first.
	s.Open = slices.DeleteFunc(slices.Insert(s.Open, 0, session{proof, role, now.Add(sessionLife)}), func(open session) bool {
		if open.Role == role {
			kept++
		}
		return now.After(open.Expires) || open.Role == role && kept > maxSessions
	})
	_ = s.save() // On a full disk, the session still lasts until the next restart.
}

// remove ends sessions at once. An error means that a restart may bring them back.
func (s *sessions) remove(proofs ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.Open)
	s.Open = slices.DeleteFunc(s.Open, func(open session) bool { return slices.Contains(proofs, open.Proof) })
	if len(s.Open) == before || s.save() == nil {
		return nil
	}
	return os.Remove(s.path)
}

func (s *sessions) save() error {
	file, err := os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return json.NewEncoder(file).Encode(s)
}
