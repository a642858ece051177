package wire

import (
	"encoding/json"
	"time"
)

// Queries about the worker itself.
var (
	GetStatus = Query[Empty, Status]{
		Name: "status",
		Doc:  "Problems, version, backlog per stream, failed keys by reason, store size and the state of each dependency.",
	}
	SearchRejects = Query[RejectsRequest, Page[Reject]]{
		Name: "listRejects",
		Doc:  "Messages that were refused in whole or in part, newest first.",
	}
	// ListRejects is SearchRejects for a client that has no search.
	ListRejects = Query[Paging, Page[Reject]](SearchRejects)
)

// Status is the worker's health at a glance.
type Status struct {
	Version      string            `json:"version"`
	Ready        bool              `json:"ready"`
	Cause        string            `json:"cause,omitempty" jsonschema:"why the worker is not ready"`
	Problems     []Problem         `json:"problems" jsonschema:"all that holds up work or gives readers wrong data; empty when all is well"`
	StartedAt    time.Time         `json:"startedAt"`
	Streams      []StreamStatus    `json:"streams"`
	FailedKeys   map[string]uint64 `json:"failedKeys" jsonschema:"log keys that were not committed, by reason"`
	StoreBytes   int64             `json:"storeBytes"`
	Stores       []StoreStatus     `json:"stores"`
	Disk         DiskStatus        `json:"disk"`
	Dependencies []Dependency      `json:"dependencies"`
	History      []History         `json:"history,omitempty" jsonschema:"how far back the log reaches, for the workflows with the most runs"`

	Partitions []PartitionStatus `json:"partitions,omitempty" jsonschema:"each partition's worker, unless there is only one"`
	Partial    bool              `json:"partial,omitempty" jsonschema:"a partition is silent, and its streams, keys and stores are left out"`
}

// PartitionStatus is the state of one partition's worker.
type PartitionStatus struct {
	Partition int    `json:"partition"`
	Host      string `json:"host,omitempty" jsonschema:"where its worker runs, or ran last"`
	Count     int    `json:"count,omitempty" jsonschema:"the --partitions that its worker was started with"`
	Ready     bool   `json:"ready"`
	Silent    bool   `json:"silent,omitempty"`
	Cause     string `json:"cause,omitempty" jsonschema:"why it is not ready"`

	Version    string     `json:"version,omitempty"`
	StartedAt  time.Time  `json:"startedAt,omitzero"`
	StoreBytes int64      `json:"storeBytes,omitempty"`
	Disk       DiskStatus `json:"disk,omitzero"`
}

// StreamStatus is how far the worker has come in one stream.
type StreamStatus struct {
	Name         string `json:"name"`
	Sequence     uint64 `json:"sequence" jsonschema:"the last message that is fully handled"`
	Backlog      uint64 `json:"backlog" jsonschema:"messages that wait"`
	BacklogAgeMs int64  `json:"backlogAgeMs" jsonschema:"age of the oldest message that waits"`
	Rejected     uint64 `json:"rejected"`
	Trimmed      uint64 `json:"trimmed" jsonschema:"messages that left the stream before the worker saw them"`
	Rewound      uint64 `json:"rewound" jsonschema:"times that the stream lost its newest messages"`
	Recreated    uint64 `json:"recreated" jsonschema:"times that the stream was made anew"`
	Error        string `json:"error,omitempty" jsonschema:"why the stream is not being consumed"`

	Messages uint64 `json:"messages" jsonschema:"messages that the stream holds, handled or not"`
	Bytes    uint64 `json:"bytes" jsonschema:"their size, for each copy"`
	MaxBytes int64  `json:"maxBytes,omitempty" jsonschema:"the stream's bound, if it has one"`

	Checkpoint *CheckpointStatus `json:"checkpoint,omitempty" jsonschema:"what the stream is trimmed behind"`
}

// CheckpointStatus describes the copy of a store that NATS keeps in place of a stream's beginning.
type CheckpointStatus struct {
	Sequence uint64    `json:"sequence" jsonschema:"the last message that it includes"`
	Time     time.Time `json:"time,omitzero" jsonschema:"when it was taken; absent if none has been"`
	Bytes    uint64    `json:"bytes"`
	Error    string    `json:"error,omitempty" jsonschema:"why the next cannot be taken"`
}

// StoreStatus is the size of one store file.
type StoreStatus struct {
	Name      string `json:"name"`
	Bytes     int64  `json:"bytes"`
	FreeBytes int64  `json:"freeBytes" jsonschema:"the part of bytes that takes room on the disk but is free for reuse; compaction gives it back"`
}

// DiskStatus is the room on the disk of the data folder.
type DiskStatus struct {
	FreeBytes    int64 `json:"freeBytes"`
	TotalBytes   int64 `json:"totalBytes"`
	ReserveBytes int64 `json:"reserveBytes" jsonschema:"free space below which intake pauses"`
}

// A Dependency is something that the worker needs, such as NATS, Valkey or its disk.
type Dependency struct {
	Name  string `json:"name"`
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
}

// RejectsRequest selects rejects.
type RejectsRequest struct {
	Paging
	Search string `json:"search,omitempty" jsonschema:"words that must each be in the stream, subject, about, reason or listed keys, in any letter case"`
}

// A Reject is a message that could never succeed, or whose Keys could not.
type Reject struct {
	Stream   string          `json:"stream"`
	Sequence uint64          `json:"sequence"`
	Time     time.Time       `json:"time"`
	Subject  string          `json:"subject"`
	Reason   string          `json:"reason"`
	Keys     []Failure       `json:"keys,omitempty" jsonschema:"the first keys that failed, when the rest of the message took effect"`
	KeyCount int             `json:"keyCount,omitempty" jsonschema:"how many keys failed in all"`
	About    string          `json:"about,omitempty" jsonschema:"the trigger or the bundle/dictionary that the message names"`
	Body     json.RawMessage `json:"body,omitempty" jsonschema:"in the outbox: the edit that was refused"`
}
