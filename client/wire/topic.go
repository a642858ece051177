package wire

import "strings"

// TopicMatches reports whether NATS delivers a message on subject to a subscription to the valid
// pattern topic: * stands for one token, and a final > for one or more.
func TopicMatches(topic, subject string) bool {
	for {
		want, topicRest, topicGoesOn := strings.Cut(topic, ".")
		got, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		switch {
		case want == ">":
			return true
		case want != "*" && want != got:
			return false
		case !topicGoesOn || !subjectGoesOn:
			return topicGoesOn == subjectGoesOn
		}
		topic, subject = topicRest, subjectRest
	}
}
