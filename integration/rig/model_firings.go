package rig

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/rp-dag/rp-dag/client/wire"
)

// KeptStream is the user's stream of a FiringModel. It holds kept.>, and the worker must capture own.* itself.
const KeptStream = "KEPT"

// A FiringModel makes up events and edits among them, and knows which firings are due.
type FiringModel struct {
	mu       sync.Mutex
	triggers []*modelDurable
	events   int
	// due is true for a firing that must come, and false for one that a deletion may have dropped.
	due map[modelFiring]bool
	// seen has the id under which each firing came first.
	seen   map[modelFiring]string
	faults []error
	// Repeats counts the firings that came again.
	Repeats int
}

type modelDurable struct {
	id, topic       string
	exists, enabled bool
	// The condition is that the event's number is a multiple of divisor.
	divisor int
}

type modelFiring struct{ trigger, body string }

// NewFiringModel makes the model's triggers, on a worker that has the KeptStream.
func NewFiringModel(r *Rig) *FiringModel {
	m := &FiringModel{due: map[modelFiring]bool{}, seen: map[modelFiring]string{}}
	for i, topic := range []string{"own.*", "own.a", "kept.*", "kept.a", "kept.b"} {
		t := &modelDurable{id: fmt.Sprint("d", i), topic: topic, exists: true, enabled: true, divisor: 1}
		r.AddDurable(t.id, topic, wire.Durability{Concurrency: i % 3})
		m.triggers = append(m.triggers, t)
	}
	return m
}

// Next returns an event or an edit, which must be stored before the next.
func (m *FiringModel) Next(dice *rand.Rand) (subject, body string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if dice.IntN(6) == 0 {
		return m.edit(dice, m.triggers[dice.IntN(len(m.triggers))])
	}
	m.events++
	subject = []string{"own.a", "own.b", "kept.a", "kept.b", "kept.c.d"}[dice.IntN(5)]
	body = fmt.Sprintf(`{"n":%d}`, m.events)
	for _, t := range m.triggers {
		prefix, wild := strings.CutSuffix(t.topic, "*")
		heard := subject == t.topic || wild && strings.HasPrefix(subject, prefix) && strings.Count(subject, ".") == 1
		if heard && t.exists && t.enabled && m.events%t.divisor == 0 {
			m.due[modelFiring{t.id, body}] = true
		}
	}
	return subject, body
}

// edit leaves the captured topics as they are: capture begins with an edit's outcome, which nobody awaits here.
func (m *FiringModel) edit(dice *rand.Rand, t *modelDurable) (subject, body string) {
	subject = wire.UpdateTrigger.Subject
	switch choice := dice.IntN(10); {
	case !t.exists:
		subject, t.exists = wire.CreateTrigger.Subject, true
	case choice < 3 && t.id == "d4":
		t.exists = false
		for firing := range m.due {
			m.due[firing] = m.due[firing] && firing.trigger != t.id
		}
		return wire.DeleteTrigger.Subject, `{"id":"d4"}`
	case choice < 5 && strings.HasPrefix(t.topic, "kept."):
		t.topic = []string{"kept.a", "kept.b", "kept.*"}[dice.IntN(3)]
	default:
		t.enabled, t.divisor = dice.IntN(4) > 0, 1+dice.IntN(3)
	}
	return subject, fmt.Sprintf(`{"id":%q,"name":"n","script":"s","topic":%q,"enabled":%t,"when":"data.n %% %d == 0"}`,
		t.id, t.topic, t.enabled, t.divisor)
}

// Existing lists the ids of the triggers.
func (m *FiringModel) Existing() (ids []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.triggers {
		if t.exists {
			ids = append(ids, t.id)
		}
	}
	return ids
}

// Handled notes that a handler has finished a firing.
func (m *FiringModel) Handled(trigger, body, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	firing := modelFiring{trigger, body}
	first, repeated := m.seen[firing]
	if _, allowed := m.due[firing]; !allowed {
		m.faults = append(m.faults, fmt.Errorf("extra firing %v", firing))
	}
	if repeated && first != id {
		m.faults = append(m.faults, fmt.Errorf("firing %v came as %s and as %s", firing, first, id))
	}
	if repeated {
		m.Repeats++
	}
	m.seen[firing] = id
}

// Judge says which firings are missing or extra, or have no one id of their own. It counts those that were handled.
func (m *FiringModel) Judge() (handled int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	faults, ids := slices.Clone(m.faults), map[string]bool{}
	for firing, required := range m.due {
		id := m.seen[firing]
		if id == "" && required {
			faults = append(faults, fmt.Errorf("missing firing %v", firing))
		}
		if id != "" && ids[id] {
			faults = append(faults, fmt.Errorf("two firings have the id %s", id))
		}
		ids[id] = true
	}
	return len(m.seen), errors.Join(faults...)
}
