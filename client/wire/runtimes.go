package wire

import "time"

// ListRuntimes shows what runtimes said of themselves when they last fetched the triggers.
var ListRuntimes = Query[Paging, RuntimeList]{
	Name: "listRuntimes",
	Doc:  "The runtimes that fetch the triggers: the revision that each holds, and what it could not subscribe to.",
}

// A RuntimeReport is what a runtime says of itself with each fetch.
type RuntimeReport struct {
	Name     string            `json:"name"`
	Instance string            `json:"instance,omitempty" jsonschema:"tells replicas of one name apart"`
	Revision uint64            `json:"revision" jsonschema:"of the set that it holds"`
	Firings  bool              `json:"firings" jsonschema:"it takes the firings of durable triggers"`
	Failures []ListenerFailure `json:"failures,omitempty" jsonschema:"the triggers that it cannot serve; the first 20 are kept"`
	Leaving  bool              `json:"leaving,omitempty" jsonschema:"it is stopping, and is to be listed no more"`
}

// MaxListenerFailures is how many failures of one runtime are kept.
const MaxListenerFailures = 20

// A ListenerFailure says why a runtime cannot hear a trigger's topic, or cannot take its firings.
type ListenerFailure struct {
	Trigger string `json:"trigger"`
	Error   string `json:"error"`
}

// A Runtime is a report and when it came.
type Runtime struct {
	RuntimeReport
	SeenAt time.Time `json:"seenAt"`
}

// RuntimeList is one page of runtimes, by name.
type RuntimeList struct {
	Page[Runtime]
	Revision uint64 `json:"revision" jsonschema:"of the worker's set"`
}
