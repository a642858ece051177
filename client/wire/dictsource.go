package wire

import "time"

// SubjectSourceReports is where 'dict sync' sends a SourceReport every few seconds. The worker
// answers when it has kept what must outlive a restart.
const SubjectSourceReports = "dag.events.sources"

// A Source says where in PostgreSQL a dictionary's records come from. The worker only keeps it:
// 'dict sync' does the reading.
type Source struct {
	Table   string        `json:"table,omitempty" jsonschema:"a table or view, each row of which is a record"`
	Query   string        `json:"query,omitempty" jsonschema:"in place of table, a SELECT, each row of which is a record"`
	Key     []string      `json:"key,omitempty" jsonschema:"the columns that make the key; a table's primary key unless set"`
	Columns []string      `json:"columns,omitempty" jsonschema:"the columns that go into the record; all unless set"`
	Tables  []SourceTable `json:"tables,omitempty" jsonschema:"the tables that the query reads"`
}

// A SourceTable is a table that a source's query reads.
type SourceTable struct {
	Name  string            `json:"name"`
	Match map[string]string `json:"match,omitempty" jsonschema:"for columns of the table, the query's column that has the same value; without it, each change runs the whole query"`
}

// How 'dict sync' keeps a dictionary in step.
const (
	SyncFollow = "follow" // by logical replication
	SyncPoll   = "poll"
	SyncOnce   = "once"
)

// What the history says of the changes that 'dict sync' makes.
var (
	SyncedDefinition = Attribution{Actor: "postgres", Reason: "the sync's definition"}
	SyncedSnapshot   = Attribution{Actor: "postgres", Reason: "a snapshot of the source"}
	SyncedChange     = Attribution{Actor: "postgres", Reason: "a change in the source"}
)

// IsSync goes by the reason too, since people also work as the system's user postgres.
func (a Attribution) IsSync() bool {
	return a == SyncedDefinition || a == SyncedSnapshot || a == SyncedChange
}

// A DictTrace differs from what a sync expects once anyone else has changed its dictionary, or the
// store has gone back in time.
type DictTrace struct {
	LatestChange string `json:"latestChange" jsonschema:"the id of the newest change"`
	Edits        int64  `json:"edits" jsonschema:"how often others than a sync have altered a record or the definition"`
}

// A SourceReport is the state of one 'dict sync'. It replaces the one before from the same Origin.
type SourceReport struct {
	Origin  string         `json:"origin" jsonschema:"the server, the database and the slot's name"`
	Sources []SourceStatus `json:"sources"`
}

// SourceStatus is how far a dictionary is behind PostgreSQL.
type SourceStatus struct {
	DictionaryID
	Origin     string    `json:"origin" jsonschema:"the server, the database and the slot's name"`
	Mode       string    `json:"mode" jsonschema:"follow, poll or once"`
	Running    bool      `json:"running" jsonschema:"false once dict sync has ended or fallen silent"`
	ReportedAt time.Time `json:"reportedAt" jsonschema:"when the worker last heard of it, by the worker's clock"`
	LagMs      int64     `json:"lagMs" jsonschema:"age of the oldest change that the dictionary may lack"`
	Error      string    `json:"error,omitempty" jsonschema:"why it is not being kept in step"`

	Slot     string `json:"slot,omitempty" jsonschema:"the replication slot, if there is one"`
	WALBytes int64  `json:"walBytes" jsonschema:"the WAL that the slot keeps PostgreSQL from removing, when last reported"`

	RefusedCount    int       `json:"refusedCount" jsonschema:"rows that cannot become records"`
	Refused         []Failure `json:"refused" jsonschema:"the first of them"`
	WithheldDeletes int       `json:"withheldDeletes" jsonschema:"records that the source lacks, and that the prune guard has kept"`

	InStepWith string `json:"inStepWith,omitempty" jsonschema:"a digest of the source whose every change since a whole snapshot is in the slot"`
}

// Healthy reports whether the dictionary holds every row of its source, lag aside, and will go on to.
func (s SourceStatus) Healthy() bool {
	return s.Error == "" && s.RefusedCount+s.WithheldDeletes == 0 && (s.Running || s.Mode == SyncOnce)
}
