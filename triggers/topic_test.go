package triggers

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// subjectsOf returns every subject of up to so many of these tokens.
func subjectsOf(length int, tokens ...string) []string {
	if length == 1 {
		return tokens
	}
	subjects := slices.Clone(tokens)
	for _, rest := range subjectsOf(length-1, tokens...) {
		for _, first := range tokens {
			subjects = append(subjects, first+"."+rest)
		}
	}
	return subjects
}

func TestTopicsMatchWhatNATSDelivers(t *testing.T) {
	nc := testenv.Connect(t, testenv.StartNATS(t).URL)
	subjects := subjectsOf(4, "a", "A", "aя", "a*")
	topics := slices.DeleteFunc(subjectsOf(4, "a", "aя", "a*", "*", ">"), func(topic string) bool { return strings.Contains(topic, ">.") })
	deliveries := make(chan *nats.Msg, len(topics)*len(subjects))
	for _, topic := range topics {
		_, err := nc.ChanSubscribe(topic, deliveries)
		require.NoError(t, err)
	}
	for _, subject := range subjects {
		require.NoError(t, checkSubject(subject))
		require.NoError(t, nc.Publish(subject, nil))
	}
	require.NoError(t, nc.FlushTimeout(testenv.Patience))
	delivered := map[[2]string]bool{}
	for range len(deliveries) {
		m := <-deliveries
		delivered[[2]string{m.Sub.Subject, m.Subject}] = true
	}
	for _, topic := range topics {
		for _, subject := range subjects {
			require.Equal(t, delivered[[2]string{topic, subject}], wire.TopicMatches(topic, subject), "%s on %s", topic, subject)
		}
	}
}

func TestWhichTopicsATriggerMayHave(t *testing.T) {
	for fault, topics := range map[string][]string{
		"": {"order", "order.paid.>", "*", "*.*", "*.paid.*", "заказ.оплачен", "dag.events.backfill", "*.*.*.created",
			"dag.log.commit.0", "dag.log.commit.07", "dag.log.commit.1.>", "a.$b", "INBOX.x", "order.paid*", "order.>>"},
		"would loop": {">", "*.>", "dag.>", "*.*.*", "dag.log.commit", "dag.*.runs", "*.events.>", "dag.log.commit.>",
			"dag.log.commit.*", "dag.log.commit.12", "*.*.*.3", "*.*.*.>"},
		"reserved":          {"$JS.API.>", "$", "_INBOX.>", "_INBOX_app.x"},
		"empty token":       {".", "a.", ".a", "a..b"},
		"space":             {"a b", " a", "a\t", "a\r\nPUB x 0", "a\u00a0", "a\u200b", "a\x00"},
		"last token":        {"a.>.b"},
		"and may have 1024": {strings.Repeat("a", 1025)},
	} {
		for _, topic := range topics {
			if err := checkTopic(topic); fault == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, fault, topic)
			}
		}
	}
}
