package wire

import "encoding/json"

// ListAvailableWorkflows republishes the worker's environment.
var ListAvailableWorkflows = Query[Empty, Catalogue]{
	Name: "listAvailableWorkflows",
	Doc:  "The workflows that this deployment offers.",
}

// A Catalogue lists workflows in the order in which they were declared.
type Catalogue struct {
	Items []Workflow `json:"items"`
}

// A Workflow is a script that a trigger can name.
type Workflow struct {
	ID          string          `json:"id"`
	Name        string          `json:"name"`
	Script      string          `json:"script"`
	Brief       string          `json:"brief,omitempty"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty" jsonschema:"as the deployment declared them"`
	SourceURL   string          `json:"sourceUrl,omitempty" jsonschema:"where a runtime loads the script from; left out over HTTP"`
}

// WithoutSources returns a copy without SourceURL, which may hold credentials and is for runtimes only.
func (c Catalogue) WithoutSources() Catalogue {
	items := append([]Workflow{}, c.Items...)
	for i := range items {
		items[i].SourceURL = ""
	}
	return Catalogue{Items: items}
}
