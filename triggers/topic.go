package triggers

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// maxTopicBytes keeps a subscription far below the server's limit on a protocol line, beyond which
// it would close the runtime's connection.
const maxTopicBytes = 1024

// checkTopic refuses what is not a subject pattern, and the patterns that a trigger must not have.
func checkTopic(topic string) error {
	tokens, err := splitSubject(topic)
	if err != nil {
		return cmp.Or(CheckNoSchedule(topic), err)
	}
	if slices.Contains(tokens[:len(tokens)-1], ">") {
		return badTopic(topic, "goes on after >, which must be the last token")
	}
	if strings.HasPrefix(topic, "$") || strings.HasPrefix(topic, "_INBOX") {
		return badTopic(topic, "is reserved: subjects that start with $ or _INBOX belong to NATS")
	}
	for _, subject := range []string{wire.SubjectLogCommit, wire.SubjectRunEvents, nearestPartition(tokens)} {
		if wire.TopicMatches(topic, subject) {
			return badTopic(topic, "would loop: it matches "+subject+", on which runs cause messages")
		}
	}
	return nil
}

// HasLiteralWildcard reports whether a topic has a * or > inside a token, where NATS takes it as a
// letter. Such a topic is valid, and seldom what was meant.
func HasLiteralWildcard(topic string) bool {
	return slices.ContainsFunc(strings.Split(topic, "."), func(token string) bool {
		return len(token) > 1 && strings.ContainsAny(token, "*>")
	})
}

// nearestPartition is the partition's log subject that a pattern matches, if it matches any.
func nearestPartition(tokens []string) string {
	n, _ := strconv.Atoi(tokens[len(tokens)-1])
	return wire.LogSubject(max(n, 1))
}

// checkSubject refuses what no event can be published on.
func checkSubject(subject string) error {
	tokens, err := splitSubject(subject)
	if slices.Contains(tokens, "*") || slices.Contains(tokens, ">") {
		return badTopic(subject, "has a wildcard; give the subject of one event, such as order.paid.42")
	}
	return err
}

func splitSubject(subject string) ([]string, error) {
	tokens := strings.Split(subject, ".")
	switch {
	case subject == "":
		return nil, missing("topic")
	case len(subject) > maxTopicBytes:
		return nil, tooLong("topic", subject, maxTopicBytes)
	case strings.ContainsFunc(subject, isBlank):
		return nil, badTopic(subject, "has a space or an invisible character")
	case slices.Contains(tokens, ""):
		return nil, badTopic(subject, "has an empty token: a dot at either end, or two in a row")
	}
	return tokens, nil
}

func badTopic(topic, fault string) error {
	return wire.Errorf(wire.BadRequest, "topic %q %s", wire.Clip(topic, 200), fault)
}
