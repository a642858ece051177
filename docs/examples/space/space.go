// Package spacebundle holds the example bundle of the manual and of the demo: spacecraft with their
// types and countries. Sputnik 1 refers to SU, which countries.csv lacks, to show a miss.
package spacebundle

import (
	"context"
	"embed"
	"fmt"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/dictfile"
)

//go:embed *.yaml *.csv
var files embed.FS

// Load defines the bundle's dictionaries and imports their records. Loading again changes nothing.
func Load(ctx context.Context, c *client.Client) error {
	file, err := files.Open("space.yaml")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	definitions, err := dictfile.ReadDefinitions(file, "")
	if err != nil {
		return err
	}
	for _, definition := range definitions {
		if err := load(ctx, c, definition); err != nil {
			return fmt.Errorf("load %s: %w", definition.Name, err)
		}
	}
	return nil
}

func load(ctx context.Context, c *client.Client, definition wire.Definition) error {
	if _, err := client.Send(ctx, c, wire.DefineDictionary, wire.DefineRequest{Definition: definition}); err != nil {
		return err
	}
	file, err := files.Open(definition.Name + ".csv")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	dictionary, err := c.Dictionary(ctx, definition.ID())
	if err != nil {
		return err
	}
	report, err := dictfile.Import(ctx, c, dictionary, file, dictfile.ImportOptions{Timeout: client.DefaultTimeout})
	if err == nil && report.FailedCount > 0 {
		return report.Failed[0]
	}
	return err
}
