package firing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers/topics"
)

// A plan says where the events of each topic are kept.
type plan struct {
	// streamOf names the user's stream, or DAG_EVENTS, for each topic that is not refused.
	streamOf map[string]string
	refused  map[string]string
	// own is what DAG_EVENTS captures.
	own topics.Cover
	// unstored has the topics that are refused only because they have been released.
	unstored topics.Cover

	otherStreams topics.Index[streamSubject]
	released     []string
}

type streamSubject struct {
	subject string
	stream  *jetstream.StreamConfig
}

// newPlan takes the topics in order, so one that came earlier is never refused for the sake of a later one.
func newPlan(wanted []string, streams map[string]*jetstream.StreamInfo, released []string) *plan {
	p := &plan{streamOf: map[string]string{}, refused: map[string]string{}, released: released}
	for name, info := range streams {
		for _, subject := range info.Config.Subjects {
			if name != wire.StreamEvents {
				*p.otherStreams.At(subject) = streamSubject{subject, &info.Config}
			}
		}
	}
	for _, topic := range wanted {
		if p.streamOf[topic] != "" || p.refused[topic] != "" {
			continue
		}
		if stream, reason := p.chooseStream(topic); reason == "" {
			p.streamOf[topic] = stream
		} else {
			p.refused[topic] = reason
		}
	}
	return p
}

func (p *plan) chooseStream(topic string) (stream, refusal string) {
	if topics.Overlap(topic, firingSubjects) {
		return "", "it matches " + firingSubjects + ", where the firings themselves travel"
	}
	for _, other := range p.otherStreams.Overlapping(topic, nil) {
		if topics.Covers(other.subject, topic) {
			return other.stream.Name, whyUnreadable(other.stream)
		}
	}
	subject := p.own.Needs(topic)
	refusal = p.whyNotOwn(subject)
	if refusal == "" && p.isReleased(subject) {
		p.unstored.Add(topic)
		refusal = "it has been released, and no stream has taken it over yet"
	}
	if refusal == "" {
		p.own.Add(subject)
		return wire.StreamEvents, ""
	}
	if subject != topic {
		refusal = fmt.Sprintf("with the topics that it overlaps it must be captured as %s, and %s", subject, refusal)
	}
	return "", refusal
}

func whyUnreadable(stream *jetstream.StreamConfig) string {
	switch {
	case stream.Retention == jetstream.WorkQueuePolicy:
		return fmt.Sprintf("the stream %s is a work queue, and reading it would take its messages away", stream.Name)
	case stream.SubjectTransform != nil:
		return fmt.Sprintf("the stream %s stores its messages under other subjects", stream.Name)
	case stream.Sealed:
		return fmt.Sprintf("the stream %s is sealed, and takes no messages", stream.Name)
	}
	return ""
}

// whyNotOwn says why DAG_EVENTS cannot have a subject, or gives "".
func (p *plan) whyNotOwn(subject string) string {
	if strings.Trim(subject, "*>.") == "" || topics.Overlap(subject, firingSubjects) {
		return "it would capture the traffic of NATS and of the worker; make it narrower"
	}
	if overlapping := p.otherStreams.Overlapping(subject, nil); len(overlapping) > 0 {
		first := overlapping[0]
		for _, other := range overlapping {
			if other.subject < first.subject {
				first = other
			}
		}
		return fmt.Sprintf("the stream %s holds only a part of it, %s, and streams may not overlap; narrow the topic or widen that stream",
			first.stream.Name, first.subject)
	}
	return ""
}

func (p *plan) isReleased(subject string) bool {
	return slices.ContainsFunc(p.released, func(released string) bool { return topics.Overlap(subject, released) })
}

// stores reports whether an event goes to a stream that is read.
func (p *plan) stores(subject string) bool {
	for topic := range p.streamOf {
		if wire.TopicMatches(topic, subject) {
			return true
		}
	}
	return p.own.Has(subject)
}
