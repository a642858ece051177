package query

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/rs/zerolog"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// ReadCatalogue builds the workflow catalogue from the environment. An error names the variable
// and never quotes it, since a URL in it may hold credentials.
func ReadCatalogue(getenv func(string) string, log zerolog.Logger) (wire.Catalogue, error) {
	var items []json.RawMessage
	var digests, endpoints map[string]string
	const byScript = "a JSON object of strings, keyed by script"
	if err := cmp.Or(
		readVariable(getenv, "WORKFLOWS", "a JSON array", &items),
		readVariable(getenv, "WORKFLOW_DIGESTS", byScript, &digests),
		readVariable(getenv, "WORKFLOW_ENDPOINTS", byScript, &endpoints),
	); err != nil {
		return wire.Catalogue{}, err
	}
	proxy := strings.TrimRight(strings.TrimSpace(getenv("MODULE_PROXY")), "/")

	catalogue := wire.Catalogue{Items: []wire.Workflow{}}
	for i, item := range items {
		workflow, err := readWorkflow(item)
		if err != nil {
			log.Warn().Int("item", i+1).Msgf("skipping an item of WORKFLOWS: %v", err)
			continue
		}
		workflow.SourceURL = endpoints[workflow.Script]
		if digest := digests[workflow.Script]; workflow.SourceURL == "" && digest != "" && proxy != "" {
			workflow.SourceURL = proxy + "/" + digest
		}
		catalogue.Items = append(catalogue.Items, workflow)
	}
	return catalogue, nil
}

func readVariable(getenv func(string) string, name, shape string, into any) error {
	text := getenv(name)
	if strings.TrimSpace(text) == "" {
		return nil
	}
	err := json.Unmarshal([]byte(text), into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("the variable %s is not valid JSON: at byte %d, %w", name, syntax.Offset, syntax)
	}
	if err != nil {
		return fmt.Errorf("the variable %s must be %s", name, shape)
	}
	return nil
}

// readWorkflow refuses an item only for its name or script. A number in another field stands for its text.
func readWorkflow(item json.RawMessage) (wire.Workflow, error) {
	text := func(field string) string { return gjson.GetBytes(item, field).String() }
	workflow := wire.Workflow{
		Name: gjson.GetBytes(item, "name").Str, Script: gjson.GetBytes(item, "script").Str,
		ID: cmp.Or(text("id"), text("name")), Brief: text("brief"), Description: text("description"),
	}
	if parameters := gjson.GetBytes(item, "parameters"); parameters.Type != gjson.Null {
		workflow.Parameters = json.RawMessage(parameters.Raw)
	}
	switch {
	case strings.TrimSpace(workflow.Name) == "":
		return workflow, errors.New(`it has no text under "name"`)
	case strings.TrimSpace(workflow.Script) == "":
		return workflow, fmt.Errorf(`%q has no text under "script"`, workflow.Name)
	}
	return workflow, nil
}
