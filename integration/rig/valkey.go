package rig

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// Cached is the number of keys in Valkey.
func (r *Rig) Cached() int64 {
	n, err := r.KV.Do(context.Background(), r.KV.B().Dbsize().Build()).AsInt64()
	require.NoError(r.T, err)
	return n
}

func (r *Rig) ValkeyInfo(section, field string) float64 {
	info, err := r.KV.Do(context.Background(), r.KV.B().Info().Section(section).Build()).ToString()
	require.NoError(r.T, err)
	_, rest, _ := strings.Cut(info, "\n"+field+":")
	text, _, _ := strings.Cut(rest, "\r")
	value, err := strconv.ParseFloat(text, 64)
	require.NoError(r.T, err)
	return value
}

// ValkeyContents reads every key that matches. A set is given as its sorted members.
func (r *Rig) ValkeyContents(patterns ...string) map[string]string {
	r.T.Helper()
	ctx, contents := r.Ctx(), map[string]string{}
	for _, pattern := range patterns {
		keys, err := r.KV.Do(ctx, r.KV.B().Keys().Pattern(pattern).Build()).AsStrSlice()
		require.NoError(r.T, err)
		for _, key := range keys {
			value, err := r.KV.Do(ctx, r.KV.B().Get().Key(key).Build()).ToString()
			if _, isSet := valkey.IsValkeyErr(err); isSet {
				var members []string
				members, err = r.KV.Do(ctx, r.KV.B().Smembers().Key(key).Build()).AsStrSlice()
				value = strings.Join(slices.Sorted(slices.Values(members)), " ")
			}
			if !valkey.IsValkeyNil(err) {
				require.NoError(r.T, err)
			}
			contents[key] = value
		}
	}
	return contents
}

// UseValkeyCluster points the worker and the test at a new cluster of three shards.
func (r *Rig) UseValkeyCluster(withReplicas bool) *testenv.ValkeyCluster {
	cluster := testenv.StartValkeyShards(r.T, 3, withReplicas)
	r.Valkey.Kill()
	r.ValkeyURL, r.KV = cluster.URL, cluster.Connect()
	return cluster
}
