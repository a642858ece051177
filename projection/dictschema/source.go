package dictschema

import "github.com/rp-dag/rp-dag/client/wire"

// checkSource checks what can be known without the database.
func checkSource(source *wire.Source) error {
	switch {
	case source == nil:
		return nil
	case (source.Table == "") == (source.Query == ""):
		return wire.Errorf(wire.BadRequest, "source needs either a table or a query")
	case source.Query != "" && len(source.Key) == 0:
		return wire.Errorf(wire.BadRequest, "source: a query needs a key, such as key: [code]")
	}
	for _, table := range source.Tables {
		if table.Name == "" {
			return wire.Errorf(wire.BadRequest, "source: each of tables needs a name")
		}
	}
	return nil
}
