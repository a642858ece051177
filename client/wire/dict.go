package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"
)

// Commands on dictionaries.
var (
	DefineDictionary = Command[DefineRequest, DefineOutcome]{
		Name: "defineDictionary", Subject: "dag.dict.define",
		Doc: "Create a dictionary, or replace its definition.",
	}
	ChangeRecords = Command[RecordChanges, ChangesOutcome]{
		Name: "changeRecords", Subject: "dag.dict.records",
		Doc: "Write and delete records, in order. A refused change costs only itself.",
	}
	Backfill = Command[BackfillRequest, BackfillOutcome]{
		Name: "backfill", Subject: "dag.dict.backfill",
		Doc: "Start a job that rewrites a dictionary in Valkey.",
	}
	DropDictionary = Command[DropRequest, DropOutcome]{
		Name: "dropDictionary", Subject: "dag.dict.drop",
		Doc: "Remove a dictionary, its records and its keys in Valkey.",
	}
)

// Limits and defaults of dictionaries.
const (
	MaxRecordKeyBytes = 512
	MaxDictNameBytes  = 128
	MaxLocales        = 100
	DefaultLabelField = "name"
	// MaxLabelBytes bounds the labels that one record gets. A record that would get more is parked.
	MaxLabelBytes = 4 << 20
)

// Fields that the worker adds to a rendered record.
const (
	FieldBusinessKey = "businessKey"
	FieldResolved    = "_resolved"
)

// RecordKey is the Valkey key of a rendered record. The locale must be in its canonical spelling.
func RecordKey(bundle, dictionary, locale, key string) string {
	return "dict:" + bundle + ":" + dictionary + ":" + locale + ":" + key
}

// IndexKey is the Valkey set of a dictionary's business keys.
func IndexKey(bundle, dictionary string) string { return "dictidx:" + bundle + ":" + dictionary }

// ReferrersKey is the Valkey set of the records, each as <dictionary>:<key>, that refer to a value.
func ReferrersKey(bundle, referenced, value string) string {
	return "fk:" + bundle + ":" + referenced + ":" + value
}

// A Definition describes a dictionary.
type Definition struct {
	Bundle        string          `json:"bundle" jsonschema:"the group of dictionaries that may refer to each other; A-Za-z0-9_-"`
	Name          string          `json:"name" jsonschema:"A-Za-z0-9_-"`
	Projection    bool            `json:"projection" jsonschema:"write the records to Valkey; otherwise they only serve as labels"`
	Locales       []string        `json:"locales,omitempty" jsonschema:"BCP 47 tags; each record is written once for each"`
	DefaultLocale string          `json:"defaultLocale,omitempty" jsonschema:"the last resort of a localized value; the first locale unless set"`
	LabelField    string          `json:"labelField,omitempty" jsonschema:"the top-level field that labels a record; name unless set"`
	Scope         string          `json:"scope,omitempty" jsonschema:"if set, only dictionaries of the same scope get this one's labels"`
	Fallback      *bool           `json:"fallback,omitempty" jsonschema:"try a locale's parents and then the default locale; true unless set"`
	Schema        json.RawMessage `json:"schema,omitempty" jsonschema:"the JSON Schema of a record, with x-localized, x-references and x-resolve-label"`
	Source        *Source         `json:"source,omitempty" jsonschema:"where in PostgreSQL dict sync reads the records"`
}

// ID names the dictionary that is defined.
func (d Definition) ID() DictionaryID { return DictionaryID{Bundle: d.Bundle, Dictionary: d.Name} }

// A DictionaryID names a dictionary in a command or query.
type DictionaryID struct {
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
}

func (id DictionaryID) String() string { return id.Bundle + "/" + id.Dictionary }

// DefineRequest carries a whole definition.
type DefineRequest struct {
	Request
	Definition
	Attribution
	IfSeen *Definition `json:"ifSeen,omitempty" jsonschema:"the definition as listDictionaries gave it; refuse with conflict if another is in force"`
}

// DefineOutcome says what a definition changed.
type DefineOutcome struct {
	Result
	Created        bool `json:"created"`
	Changed        bool `json:"changed" jsonschema:"false if the same definition was in force"`
	BackfillNeeded bool `json:"backfillNeeded" jsonschema:"stored records lack something in Valkey until a backfill"`
	Job            *Job `json:"job,omitempty" jsonschema:"the rewrite that started because the change made something wrong"`
	MisfitList
	MisfitsPartial bool   `json:"misfitsPartial,omitempty" jsonschema:"there was no time to check every record; findMisfits does"`
	ChangeID       string `json:"changeId,omitempty" jsonschema:"names the change in the history"`
	Warning        string `json:"warning,omitempty" jsonschema:"a likely mistake in the definition"`
}

// A MisfitList is stored records that do not fit a definition. They stay stored, and are still projected.
type MisfitList struct {
	MisfitCount int       `json:"misfitCount,omitempty"`
	Misfits     []Failure `json:"misfits,omitempty" jsonschema:"the first 100 stored records that no longer fit, and why"`
}

// Add adds the misfits of another list.
func (l *MisfitList) Add(more MisfitList) {
	l.MisfitCount += more.MisfitCount
	room := MaxOutcomeList - len(l.Misfits)
	l.Misfits = append(l.Misfits, more.Misfits[:min(room, len(more.Misfits))]...)
}

// RecordChanges changes the records of one dictionary.
type RecordChanges struct {
	Request
	Attribution
	ChangeID   string   `json:"changeId,omitempty" jsonschema:"1 to 128 of A-Za-z0-9_-; messages that share it are one change in the history"`
	Bundle     string   `json:"bundle"`
	Dictionary string   `json:"dictionary"`
	Changes    []Change `json:"changes"`
}

// A Change writes a whole record or deletes it.
type Change struct {
	Key     string          `json:"key" jsonschema:"1 to 512 bytes"`
	Data    json.RawMessage `json:"data,omitempty" jsonschema:"the whole record, a JSON object"`
	Delete  bool            `json:"delete,omitempty"`
	Version *int64          `json:"version,omitempty" jsonschema:"if it is not above the stored version, the change is stale and ignored"`
	// IfStored keeps a change that was worked out from the stored record from undoing what others wrote since.
	IfStored string `json:"ifStored,omitempty" jsonschema:"the change fails unless the stored data is still this: the first 16 hex digits of the SHA-256 of its bytes, as queries give them, or none for no record"`
}

// Fingerprint gives a Change's IfStored for a record's data. Empty data stands for no record.
func Fingerprint(data []byte) string {
	if len(data) == 0 {
		return "none"
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// ChangesOutcome counts each change once: as applied, stale or failed.
type ChangesOutcome struct {
	Result
	Applied     int       `json:"applied"`
	Stale       int       `json:"stale"`
	FailedCount int       `json:"failedCount"`
	Failed      []Failure `json:"failed"`
	ChangeID    string    `json:"changeId,omitempty" jsonschema:"names the change in the history; absent if the message altered no record"`
}

// BackfillRequest asks for a dictionary to be rewritten.
type BackfillRequest struct {
	Request
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Repair     bool   `json:"repair,omitempty" jsonschema:"also search Valkey for stray keys of this dictionary and remove them"`
	TakeOver   bool   `json:"takeOver,omitempty" jsonschema:"a repair that first takes the keys from the other deployment that projectionStatus names as their owner"`
}

// BackfillOutcome names the job that has started. It is over when projectionStatus, or an event on
// SubjectBackfillEvents, shows its id in another state than running.
type BackfillOutcome struct {
	Result
	Job Job `json:"job"`
}

// DropRequest asks for a dictionary to be removed.
type DropRequest struct {
	Request
	Bundle     string `json:"bundle"`
	Dictionary string `json:"dictionary"`
	Leftovers  bool   `json:"leftovers,omitempty" jsonschema:"if there is no such dictionary, still remove the keys of that name from Valkey, unless another deployment owns them"`
}

// DropOutcome says whether there was such a dictionary.
type DropOutcome struct {
	Result
	Dropped bool `json:"dropped"`
	Job     *Job `json:"job,omitempty" jsonschema:"the removal of its keys from Valkey"`
}

// Kinds of job.
const (
	JobBackfill = "backfill" // asked for
	JobRewrite  = "rewrite"  // after a definition change
	JobRepair   = "repair"   // a backfill that also removes stray keys
	JobDrop     = "drop"
)

// JobCancelled is the state of a job whose dictionary was dropped. The others are Running and Done.
const JobCancelled = "cancelled"

// A Job is a pass over a whole dictionary. It is also the body of SubjectBackfillEvents.
type Job struct {
	ID         string     `json:"id"`
	Kind       string     `json:"kind" jsonschema:"backfill, rewrite, repair or drop"`
	Bundle     string     `json:"bundle"`
	Dictionary string     `json:"dictionary"`
	State      string     `json:"state" jsonschema:"running, done or cancelled"`
	Processed  int        `json:"processed" jsonschema:"records passed; it starts again if the definition changes meanwhile"`
	Total      int        `json:"total"`
	Removed    int        `json:"removed,omitempty" jsonschema:"stray keys and set members that a repair removed"`
	StartedAt  time.Time  `json:"startedAt"`
	FinishedAt *time.Time `json:"finishedAt,omitempty"`
}
