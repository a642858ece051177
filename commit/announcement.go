package commit

import (
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// An item is one distinct key of a group or one line of a pack, and what became of it.
type item struct {
	runlog.Value
	name string
	// reason is why the key was not committed, if it was not.
	reason string
	// malformed outlasts the Value, which is let go of once it is stored.
	malformed []string
	// namedBy is the last announcement to name the key, counted from one.
	namedBy int
	// storedBefore is set on the lines of a pack that has taken effect already.
	storedBefore bool
	// pack is set if the key is a pack's. The item then stores no entry of its own.
	pack *pack
}

// reasonMoved is that of an item whose key a later item stands for.
const reasonMoved = "moved"

// An announcement is a message and the items that it names, each once.
type announcement struct {
	items []int32
	// end is how many of the group's items must be done before this message is.
	end     int
	refusal error
}

// typicalKeyBytes is a little under the length of a usual key in a message, to size slices by.
const typicalKeyBytes = 40

// parseGroup gives each key one item, at the place where it is first named. If it is named again after a pack,
// which may hold an older entry for it, its item moves behind that pack.
func parseGroup(group []*consumer.Message) ([]item, []announcement) {
	size := 0
	for _, m := range group {
		size += len(m.Data)
	}
	expected := size/typicalKeyBytes + 1
	items, index, named := make([]item, 0, expected), make(map[string]int32, expected), make([]int32, 0, expected)
	announcements := make([]announcement, len(group))
	order, lastPack := 0, int32(-1)
	for i, m := range group {
		first := len(named)
		keys, refusal := keysOf(m.Data)
		keys.ForEach(func(_, key gjson.Result) bool {
			name := key.Str
			if key.Type != gjson.String {
				name = key.Raw
			}
			at, known := index[name]
			if known && items[at].namedBy == i+1 {
				return true
			}
			if known && at < lastPack && items[at].pack == nil {
				items[at].reason, known = reasonMoved, false
			}
			if !known {
				at = int32(len(items))
				index[name], items = at, append(items, newItem(name))
			}
			if items[at].pack != nil {
				lastPack = max(lastPack, at)
			}
			items[at].namedBy, items[at].Order, named = i+1, order, append(named, at)
			order += orderStep
			return true
		})
		announcements[i] = announcement{items: named[first:], refusal: refusal}
	}
	end := 0
	for i, a := range announcements {
		for j, at := range a.items {
			if items[at].reason == reasonMoved {
				a.items[j] = index[items[at].name]
			}
			end = max(end, int(a.items[j])+1)
		}
		announcements[i].end = end
	}
	return items, announcements
}

func newItem(name string) item {
	key, valid := wire.ParseKey(name)
	switch {
	case valid:
		return item{name: name, Value: runlog.Value{Key: key}}
	case wire.IsPackKey(name):
		return item{name: name, pack: &pack{}}
	}
	return item{name: name, reason: wire.ReasonBadKey}
}

// keysOf ignores unknown fields: refusing the message for one would lose its entries.
func keysOf(data []byte) (gjson.Result, error) {
	if _, err := consumer.RequestID(data); err != nil {
		return gjson.Result{}, err
	}
	body := string(data)
	if !jsonvalid.Object(body) {
		return gjson.Result{}, wire.Errorf(wire.BadRequest, `the body must be a JSON object such as {"keys":["dag:log:<id>:exec"]}`)
	}
	keys := gjson.Get(body, "keys")
	if !keys.IsArray() {
		return gjson.Result{}, wire.Errorf(wire.BadRequest, `field "keys" must be an array of log keys`)
	}
	return keys, nil
}
