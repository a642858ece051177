package topics

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var anyPattern = rapid.Custom(func(t *rapid.T) string {
	tokens := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "*"}), 1, 3).Draw(t, "tokens")
	if rapid.IntRange(0, 4).Draw(t, "tail") == 4 {
		tokens = append(tokens, ">")
	}
	return strings.Join(tokens, ".")
})

func TestPatternsCompareAsTheServerComparesThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfNDistinct(anyPattern, 1, 8, rapid.ID).Draw(t, "patterns")
		sought := anyPattern.Draw(t, "sought")
		var index Index[string]
		var cover Cover
		var overlapping []string
		for _, pattern := range patterns {
			*index.At(pattern) = pattern
			cover.Add(pattern)
			if server.SubjectsCollide(pattern, sought) {
				overlapping = append(overlapping, pattern)
			}
			require.Equal(t, server.SubjectMatchesFilter(sought, pattern), Covers(pattern, sought))
		}
		require.ElementsMatch(t, overlapping, index.Overlapping(sought, nil))

		held := cover.Patterns()
		for i, pattern := range held {
			require.False(t, slices.ContainsFunc(held[:i], func(other string) bool { return server.SubjectsCollide(pattern, other) }))
		}
		for _, pattern := range patterns {
			require.True(t, cover.Has(pattern))
		}
	})
}

func TestACoverIsNoWiderThanItMustBe(t *testing.T) {
	var cover Cover
	for _, pattern := range []string{"order.*.eu", "order.paid.*", "user.new", "user.gone", "stock.>", "stock.low"} {
		cover.Add(pattern)
	}
	require.Equal(t, []string{"order.*.*", "stock.>", "user.gone", "user.new"}, cover.Patterns())
}
