package recovery

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// Recovered is what Recover found and did.
type Recovered struct {
	// Stored entries are left alone: a commit would only make their runs look recent, or bring back those that
	// retention has removed since.
	Stored int `json:"stored"`
	// Unusable keys, and lines of packs, hold something that no worker would accept.
	Unusable int `json:"unusable"`
	Runs     int `json:"runs"`
	Announced
}

type recovery struct {
	*job
	valkey valkey.Client
	result Recovered
	runs   map[string]*foundRun
	packs  map[string]*foundPack
	trees  forest
}

// A foundRun is the keys of one run that are to be announced.
type foundRun struct {
	id      string
	seqs    []int32
	written time.Time
}

// Recover announces the log entries in Valkey that no store has, each to the partition of its tree.
func Recover(ctx context.Context, config Config, client valkey.Client) (Recovered, error) {
	j, err := newJob(ctx, config)
	if err != nil {
		return Recovered{}, err
	}
	r := &recovery{job: j, valkey: client, runs: map[string]*foundRun{}, packs: map[string]*foundPack{}, trees: forest{}}
	var seen int
	err = r.scan(ctx, func(keys []cachedKey) error {
		seen += len(keys)
		r.Progress("Scanning Valkey", seen, -1)
		return r.keepUnstored(ctx, keys)
	})
	if err == nil {
		err = r.announce(ctx)
	}
	r.result.Runs, r.result.Announced = len(r.runs), j.announced
	return r.result, err
}

func (r *recovery) keepUnstored(ctx context.Context, keys []cachedKey) error {
	stored, err := r.storedAmong(ctx, keys)
	if err != nil {
		return err
	}
	r.result.Stored += len(stored)
	for i, key := range keys {
		if !stored[i] {
			r.keep(key)
		}
		r.link(key)
	}
	return nil
}

// storedAmong returns the positions of the entries that some partition has.
func (r *recovery) storedAmong(ctx context.Context, keys []cachedKey) (map[int]bool, error) {
	request := inventoryRequest{Entries: make([]fingerprint, len(keys))}
	for i, key := range keys {
		request.Entries[i] = fingerprint{key.name, len(key.Raw), crc32.ChecksumIEEE([]byte(key.Raw)), key.Flags&runlog.Closed == 0}
	}
	stored := map[int]bool{}
	for partition := range r.partitions {
		has, err := r.askInventory(ctx, partition, request)
		if err != nil {
			return nil, err
		}
		for _, i := range has.Stored {
			stored[i] = true
		}
	}
	return stored, nil
}

// noteRun returns the run with this id among those to announce, and adds it if it is new.
func (r *recovery) noteRun(id string) *foundRun {
	if r.runs[id] == nil {
		r.runs[id] = &foundRun{id: id}
	}
	return r.runs[id]
}

func (r *recovery) keep(key cachedKey) {
	run := r.noteRun(key.Key.ExecutionID)
	run.seqs = append(run.seqs, int32(key.Key.Seq))
	if key.written.After(run.written) {
		run.written = key.written
	}
}

// link joins an entry's run to the parent or child that the entry names.
func (r *recovery) link(key cachedKey) {
	if r.partitions == 1 {
		return
	}
	related := func(field string) string {
		return strings.Clone(gjson.Get(strings.TrimPrefix(key.Raw, wire.EntryMagic), field).Str)
	}
	id := strings.Clone(key.Key.ExecutionID)
	if key.Key.Seq == wire.RunSeq {
		r.trees.join(related("parentExecutionId"), id)
	} else {
		r.trees.join(id, related("childExecutionId"))
	}
}

func (r *recovery) askInventory(ctx context.Context, partition int, request inventoryRequest) (has inventory, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err = r.client.Request(ctx, inventorySubject(partition), request, &has)
	switch {
	case wire.HasCode(err, wire.Unavailable):
		err = wire.Errorf(wire.Unavailable, "the worker of partition %d must be running, to tell what it has stored: %v", partition, err)
	case has.Error != "":
		err = errors.New(has.Error)
	}
	return has, err
}

// announce takes the packs and then the runs in the order in which they were written, which retention goes by.
// Packs come first, since a runtime may go from packs to single writes of a key but not back.
func (r *recovery) announce(ctx context.Context) error {
	packs, err := r.choosePacks(ctx)
	if err != nil {
		return err
	}
	for _, p := range packs {
		for _, id := range p.runs {
			r.noteRun(id)
		}
	}
	partitionOf, err := r.assignPartitions(ctx)
	if err != nil {
		return err
	}
	out := make([]*announcer, r.partitions)
	for partition := range out {
		out[partition] = r.newAnnouncer(partition, "rp-dag-recover-")
	}
	for done, p := range packs {
		if err := out[partitionOf(p.runs[0])].add(ctx, p.name); err != nil {
			return err
		}
		r.Progress("Announcing packs", done+1, len(packs))
	}
	runs := slices.SortedFunc(maps.Values(r.runs), func(a, b *foundRun) int {
		return cmp.Or(a.written.Compare(b.written), cmp.Compare(a.id, b.id))
	})
	for done, run := range runs {
		slices.Sort(run.seqs)
		for _, seq := range slices.Compact(run.seqs) {
			key := wire.Key{ExecutionID: run.id, Seq: int(seq)}
			if err := out[partitionOf(run.id)].add(ctx, key.String()); err != nil {
				return err
			}
		}
		r.Progress("Announcing runs", done+1, len(runs))
	}
	for _, rest := range out {
		if err := rest.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}
