package wire

import "encoding/json"

// Queries on dictionaries.
var (
	ListDictionaries = Query[ListDictionariesRequest, Page[Dictionary]]{
		Name: "listDictionaries",
		Doc:  "Definitions with their counts of records and misses, by bundle and name.",
	}
	ListRecords = Query[ListRecordsRequest, Page[Record]]{
		Name: "listRecords",
		Doc:  "A dictionary's records in the byte order of their keys.",
	}
	GetRecord = Query[RecordRequest, Record]{
		Name: "getRecord",
		Doc:  "One record as it is stored and, given a locale, as it is rendered.",
	}
	ListDeletedRecords = Query[ListDeletedRequest, Page[DeletedRecord]]{
		Name: "listDeletedRecords",
		Doc:  "Deleted records whose versions still make older changes stale, in the byte order of their keys.",
	}
	FindMisfits = Query[MisfitsRequest, MisfitSearch]{
		Name: "findMisfits",
		Doc:  "One step of a search for stored records that do not fit the definition, or that a new one would break.",
	}
	ListMisses = Query[ListMissesRequest, Page[Miss]]{
		Name: "listMisses",
		Doc:  "References of a dictionary that ask for a label and get none, by key.",
	}
	GetProjectionStatus = Query[Empty, ProjectionStatus]{
		Name: "projectionStatus",
		Doc:  "What Valkey does not reflect yet, the jobs, and the keys that cannot be written.",
	}
	VerifyDictionary = Query[VerifyRequest, Verification]{
		Name: "verifyDictionary",
		Doc:  "One step of comparing a dictionary's keys in Valkey with the store. It changes nothing.",
	}
)

// ListDictionariesRequest selects dictionaries. Without a limit it gives as many as fit a reply.
type ListDictionariesRequest struct {
	Paging
	Bundle     string `json:"bundle,omitempty" jsonschema:"only this bundle"`
	Dictionary string `json:"dictionary,omitempty" jsonschema:"only dictionaries of this name"`
}

// A Dictionary is a definition, with its defaults filled in and its locales canonical, and its state.
type Dictionary struct {
	Definition
	Records        int   `json:"records"`
	Deleted        int   `json:"deleted,omitempty" jsonschema:"deleted records whose versions are remembered"`
	Misses         int   `json:"misses"`
	Bytes          int64 `json:"bytes" jsonschema:"size of the rendered records in Valkey"`
	BackfillNeeded bool  `json:"backfillNeeded"`
	// Trace is set if the definition has a source.
	Trace DictTrace `json:"trace,omitzero" jsonschema:"by which 'dict sync' notices changes that it did not make"`
}

// ListRecordsRequest selects records. To read all, pass each page's last key as After, until a
// page is empty: unlike an offset, that costs nothing.
type ListRecordsRequest struct {
	Paging
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	After      string `json:"after,omitempty" jsonschema:"start after this key; totalCount takes no account of it, but a search then counts only from there to the end of the page"`
	Prefix     string `json:"prefix,omitempty" jsonschema:"only keys that start with this"`
	Search     string `json:"search,omitempty" jsonschema:"words that must each be in the key or the label field, in any locale and letter case; partial after 3 seconds"`
	Locale     string `json:"locale,omitempty" jsonschema:"also render each record in this locale"`
}

// RecordRequest asks for one record.
type RecordRequest struct {
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Key        string `json:"key"`
	Locale     string `json:"locale,omitempty" jsonschema:"also render the record in this locale"`
}

// A Record is one row of a dictionary.
type Record struct {
	Key      string          `json:"key"`
	Version  *int64          `json:"version,omitempty"`
	Data     json.RawMessage `json:"data" jsonschema:"the record as it was sent, without white space"`
	Rendered json.RawMessage `json:"rendered,omitempty" jsonschema:"the record in the locale asked for, with its labels"`
	Damaged  bool            `json:"damaged,omitempty" jsonschema:"its stored bytes fail their checksum, so data is null; writing the record again mends it"`
	Parked   string          `json:"parked,omitempty" jsonschema:"why it cannot be rendered"`
}

// ListDeletedRequest selects deleted records. It pages like ListRecordsRequest.
type ListDeletedRequest struct {
	Paging
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	After      string `json:"after,omitempty" jsonschema:"start after this key; totalCount takes no account of it"`
	Key        string `json:"key,omitempty" jsonschema:"only this key"`
}

// A DeletedRecord is what is remembered of a record that had a version, or was deleted with one.
type DeletedRecord struct {
	Key     string `json:"key"`
	Version int64  `json:"version" jsonschema:"a change must have a higher version, or none"`
	Pruned  bool   `json:"pruned,omitempty" jsonschema:"the deletion had no version, so this is the version of the record itself"`
}

// MisfitsRequest asks for one step of a search for misfits.
type MisfitsRequest struct {
	Bundle     string      `json:"bundle"`
	Dictionary string      `json:"dictionary"`
	Definition *Definition `json:"definition,omitempty" jsonschema:"find the records that this definition would break; nothing is changed"`
	After      string      `json:"after,omitempty" jsonschema:"the nextAfter of the step before"`
}

// A MisfitSearch is what one step found. Add the steps up until there is no NextAfter.
type MisfitSearch struct {
	MisfitList
	Checked   int    `json:"checked" jsonschema:"records looked at in this step"`
	NextAfter string `json:"nextAfter,omitempty"`
}

// ListMissesRequest selects the misses of one dictionary.
type ListMissesRequest struct {
	Paging
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	After      string `json:"after,omitempty" jsonschema:"start after all misses of this key, and count the offset from there; totalCount takes no account of it"`
}

// Reasons why a reference has no label.
const (
	MissAbsent    = "absent"
	MissAmbiguous = "ambiguous"
	MissScope     = "scope"
	// MissUndefined means that the target dictionary is not defined.
	MissUndefined = "undefined"
	// MissNoLabel means that the target record has no label text for any of the referrer's locales.
	MissNoLabel = "no_label"
	// MissUntranslated means that it has none for some of them.
	MissUntranslated = "untranslated"
)

// A Miss is a reference that has no label.
type Miss struct {
	Key    string `json:"key"`
	Field  string `json:"field" jsonschema:"the dotted path of the reference"`
	Value  string `json:"value"`
	Reason string `json:"reason" jsonschema:"absent, ambiguous, scope, undefined, no_label or untranslated"`
	Locale string `json:"locale,omitempty" jsonschema:"if untranslated, the first locale that gets no label"`
}

// ProjectionStatus is how far Valkey is behind the store.
type ProjectionStatus struct {
	Dirty          int            `json:"dirty" jsonschema:"changes, cascades, job records and parked sets that wait; 0 only when Valkey reflects everything"`
	QueuedRecords  int            `json:"queuedRecords" jsonschema:"of those, the changes and the job records"`
	Relabels       int            `json:"relabels" jsonschema:"of those, the cascades: each rewrites all the records that use one label"`
	LagMs          int64          `json:"lagMs" jsonschema:"age of the oldest change or cascade that waits"`
	BackfillNeeded []DictionaryID `json:"backfillNeeded"`
	Jobs           []Job          `json:"jobs" jsonschema:"running and recently finished jobs, newest first"`
	ParkedCount    int            `json:"parkedCount"`
	Parked         []ParkedKey    `json:"parked" jsonschema:"the first 100 dictionaries that are foreign or lack room, sets that Valkey refuses and records that cannot be rendered"`
	Error          string         `json:"error,omitempty" jsonschema:"why nothing is being written to Valkey"`
	Sources        []SourceStatus `json:"sources" jsonschema:"how each dictionary that dict sync keeps stands to PostgreSQL"`
}

// A ParkedKey is a record that cannot be rendered, or a set whose key holds another type, with one record
// that belongs in it. Without a key it is a dictionary that another deployment owns, or that Valkey has no
// room for. Each is written once the cause is gone.
type ParkedKey struct {
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Key        string `json:"key"`
	ValkeyKey  string `json:"valkeyKey"`
	Reason     string `json:"reason"`
	Owner      string `json:"owner,omitempty" jsonschema:"the host and folder of the other deployment that owns the dictionary's keys"`
}

// VerifyRequest asks for one step of a verification.
type VerifyRequest struct {
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Cursor     string `json:"cursor,omitempty" jsonschema:"the nextCursor of the step before"`
}

// A Verification is what one step found. Add the steps up until there is no NextCursor.
type Verification struct {
	Checked    int      `json:"checked" jsonschema:"records compared in this step"`
	Total      int      `json:"total" jsonschema:"records in the dictionary"`
	Missing    Findings `json:"missing" jsonschema:"keys and set members that Valkey should hold and does not"`
	Stale      Findings `json:"stale" jsonschema:"keys that hold something else than the store gives"`
	Stray      Findings `json:"stray" jsonschema:"keys and set members of this dictionary that Valkey should not hold"`
	Parked     Findings `json:"parked" jsonschema:"records that cannot be compared, each with the reason; a repair leaves their keys as they are"`
	Dirty      int      `json:"dirty" jsonschema:"as in projectionStatus; above 0, a finding may be a write that is still on its way"`
	NoRoom     bool     `json:"noRoom,omitempty" jsonschema:"Valkey is at its maxmemory and evicts, so a repair would only push other keys out"`
	NextCursor string   `json:"nextCursor,omitempty"`
}

// Findings counts differences of one kind, and names the first MaxOutcomeList.
type Findings struct {
	Count   int      `json:"count"`
	Samples []string `json:"samples" jsonschema:"a Valkey key, or a set's key, a space and the member"`
}

// Add adds a later step to v.
func (v *Verification) Add(step Verification) {
	v.Checked += step.Checked
	v.NoRoom = v.NoRoom || step.NoRoom
	v.Total, v.Dirty, v.NextCursor = step.Total, max(v.Dirty, step.Dirty), step.NextCursor
	v.Missing.add(step.Missing)
	v.Stale.add(step.Stale)
	v.Stray.add(step.Stray)
	v.Parked.add(step.Parked)
}

// Clean reports whether everything was compared, and nothing differs.
func (v *Verification) Clean() bool {
	return v.Missing.Count+v.Stale.Count+v.Stray.Count+v.Parked.Count == 0
}

func (f *Findings) add(more Findings) {
	f.Count += more.Count
	all := append(append([]string{}, f.Samples...), more.Samples...)
	f.Samples = all[:min(len(all), MaxOutcomeList)]
}
