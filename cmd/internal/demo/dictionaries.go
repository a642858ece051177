package demo

import (
	"context"
	"embed"
	"fmt"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

// spaceBundle is the example of the manual too: spacecraft with their types and countries.
// Sputnik 1 refers to SU, which countries.csv lacks, to show a miss.
//
//go:embed space
var spaceBundle embed.FS

// loadDictionaries defines the bundle's dictionaries and imports their records. Loading again changes nothing.
func loadDictionaries(ctx context.Context, c *client.Client) error {
	file, err := spaceBundle.Open("space/space.yaml")
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	definitions, err := dictfile.ReadDefinitions(file, "")
	if err != nil {
		return err
	}
	for _, definition := range definitions {
		if err := loadDictionary(ctx, c, definition); err != nil {
			return fmt.Errorf("load %s: %w", definition.Name, err)
		}
	}
	return nil
}

func loadDictionary(ctx context.Context, c *client.Client, definition wire.Definition) error {
	if _, err := client.Send(ctx, c, wire.DefineDictionary, wire.DefineRequest{Definition: definition}); err != nil {
		return err
	}
	file, err := spaceBundle.Open("space/" + definition.Name + ".csv")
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
