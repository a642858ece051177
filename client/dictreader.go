package client

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
)

// keysPerRead keeps one call from holding up Valkey's other clients.
const keysPerRead = 1000

// A DictReader reads one dictionary's records from Valkey, which may be a cluster. It needs neither
// NATS nor a running worker, and is safe for concurrent use.
type DictReader struct {
	kv         valkey.Client
	definition wire.Definition
	failover   failoverGuard
}

// NewDictReader needs only the definition's Bundle and Name. Given its Locales too, as
// Client.Dictionary returns them, the reader serves any other locale from its nearest declared
// parent and then from DefaultLocale, unless Fallback is false.
func NewDictReader(kv valkey.Client, definition wire.Definition) *DictReader {
	return &DictReader{kv: kv, definition: definition, failover: failoverGuard{kv: kv, started: time.Now()}}
}

// Get reads one record with one GET. If there is none, the error is not_found.
func (r *DictReader) Get(ctx context.Context, locale, key string) (DictRecord, error) {
	prefix, err := r.keyPrefix(locale)
	if err != nil {
		return nil, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	r.failover.check(ctx, prefix)
	record, err := r.kv.Do(ctx, r.kv.B().Get().Key(prefix+key).Build()).AsBytes()
	if valkey.IsValkeyNil(err) {
		return nil, wire.Errorf(wire.NotFound, "no record at %q", prefix+key)
	}
	return record, err
}

// GetMany returns a record for each key, in order, and nil where there is none.
func (r *DictReader) GetMany(ctx context.Context, locale string, keys ...string) ([]DictRecord, error) {
	prefix, err := r.keyPrefix(locale)
	if err != nil {
		return nil, err
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	r.failover.check(ctx, prefix)
	records := make([]DictRecord, 0, len(keys))
	for chunk := range slices.Chunk(keys, keysPerRead) {
		names := make([]string, len(chunk))
		for i, key := range chunk {
			names[i] = prefix + key
		}
		// The helper splits the keys by slot.
		values, err := valkey.MGet(r.kv, ctx, names)
		if err != nil {
			return nil, fmt.Errorf("read %s*: %w", prefix, err)
		}
		for _, name := range names {
			value := values[name]
			record, err := value.AsBytes()
			if err != nil && !valkey.IsValkeyNil(err) {
				return nil, fmt.Errorf("read %q: %w", name, err)
			}
			records = append(records, record)
		}
	}
	return records, nil
}

func (r *DictReader) keyPrefix(locale string) (string, error) {
	locale, err := r.servedLocale(locale)
	return wire.RecordKey(r.definition.Bundle, r.definition.Name, locale, ""), err
}

func (r *DictReader) servedLocale(asked string) (string, error) {
	d := &r.definition
	tag, err := locale.Canonical(asked)
	if err != nil {
		return "", err
	}
	if len(d.Locales) == 0 || slices.Contains(d.Locales, tag) {
		return tag, nil
	}
	if d.Fallback != nil && !*d.Fallback {
		return "", wire.Errorf(wire.NotFound, "%s has no locale %s, and no fallback", d.ID(), tag)
	}
	for _, candidate := range locale.Chain(tag, d.DefaultLocale) {
		if slices.Contains(d.Locales, candidate) {
			return candidate, nil
		}
	}
	return d.Locales[0], nil
}

// A DictRecord is the JSON of a record in one locale. Its methods take dotted paths, such as
// "launch.country".
type DictRecord []byte

// Key is the record's business key.
func (r DictRecord) Key() string { return r.Text(wire.FieldBusinessKey) }

// Decode unmarshals the record into v.
func (r DictRecord) Decode(v any) error { return json.Unmarshal(r, v) }

// MarshalJSON lets a record be part of a reply as it is.
func (r DictRecord) MarshalJSON() ([]byte, error) { return json.RawMessage(r).MarshalJSON() }

// Text returns a field's value: a string's text, anything else as its JSON, and "" for none.
func (r DictRecord) Text(path string) string {
	if values := r.values(path); len(values) > 0 {
		return textOf(values[0])
	}
	return ""
}

// Label returns the label of a reference or, where it has none, the reference's own value.
func (r DictRecord) Label(path string) string {
	if label := r.resolved(path); label.Type != gjson.Null && !label.IsArray() {
		return textOf(label)
	}
	return strings.Join(r.Labels(path), ", ")
}

// Labels is Label for each item of an array of references.
func (r DictRecord) Labels(path string) []string {
	labels := r.resolved(path).Array()
	var texts []string
	for _, value := range r.values(path) {
		for _, item := range flatItems(nil, value) {
			if i := len(texts); i < len(labels) && labels[i].Type != gjson.Null {
				item = labels[i]
			}
			texts = append(texts, textOf(item))
		}
	}
	return texts
}

func (r DictRecord) resolved(path string) gjson.Result {
	return gjson.GetBytes(r, wire.FieldResolved+"."+gjson.Escape(path))
}

// values follows a path through objects, and through each item of an array on the way.
func (r DictRecord) values(path string) []gjson.Result {
	if direct := gjson.GetBytes(r, gjson.Escape(path)); direct.Exists() {
		return []gjson.Result{direct}
	}
	values := []gjson.Result{gjson.ParseBytes(r)}
	for step := range strings.SplitSeq(path, ".") {
		var next []gjson.Result
		for _, object := range flatItems(nil, values...) {
			if value := object.Get(gjson.Escape(step)); value.Exists() {
				next = append(next, value)
			}
		}
		values = next
	}
	return values
}

func flatItems(items []gjson.Result, values ...gjson.Result) []gjson.Result {
	for _, value := range values {
		if value.IsArray() {
			items = flatItems(items, value.Array()...)
		} else {
			items = append(items, value)
		}
	}
	return items
}

// textOf keeps a number's digits.
func textOf(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.String()
}
