package dictfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// versionColumn holds a record's version, unless the user names another.
const versionColumn = "_version"

// keyNames are the usual names of a key, in ranks: a file with both code and id has to say which.
var keyNames = [][]string{{"businesskey"}, {"key"}, {"code", "id"}}

// fold drops what people vary in a name: letter case, spaces and punctuation.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if isPunctuation(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

func isPunctuation(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("_-.:/()[]", r) }

// candidates returns the index of a name or, failing that, those of the names that are spelled like it.
func candidates(names []string, asked string) []int {
	if exact := slices.Index(names, asked); exact >= 0 {
		return []int{exact}
	}
	return indexesAmong(names, []string{fold(asked)})
}

func indexesAmong(names, folded []string) (indexes []int) {
	for i, name := range names {
		if slices.Contains(folded, fold(name)) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// keyCandidates returns the indexes of the names that could be the key, or a part of the one asked for.
func keyCandidates(names, asked []string) (indexes []int) {
	if len(asked) > 0 {
		for _, part := range asked {
			indexes = append(indexes, candidates(names, part)...)
		}
		return indexes
	}
	if exact := slices.Index(names, wire.FieldBusinessKey); exact >= 0 {
		return []int{exact}
	}
	for _, rank := range keyNames {
		if found := indexesAmong(names, rank); len(found) > 0 {
			return found
		}
	}
	return nil
}

// findKeyAndVersion returns their indexes among the names: one for each part of the key, and that of
// the version or -1.
func findKeyAndVersion(names []string, options ReadOptions) (keys []int, version int, _ error) {
	keys, err := findKeys(names, options.Keys)
	if err != nil {
		return nil, 0, err
	}
	if options.Version == "" {
		isVersion := func(name string) bool { return strings.EqualFold(name, versionColumn) }
		return keys, slices.IndexFunc(names, isVersion), nil
	}
	versions := candidates(names, options.Version)
	if len(versions) != 1 {
		return nil, 0, fmt.Errorf("no single version %s among %s", quote(options.Version), listOf(names))
	}
	return keys, versions[0], nil
}

func findKeys(names, asked []string) (keys []int, _ error) {
	if len(asked) == 0 {
		found := keyCandidates(names, nil)
		if len(found) == 0 {
			return nil, fmt.Errorf("none of %s is called key, code or id; name the key with --key", listOf(names))
		}
		return found, checkSingle(names, found)
	}
	for _, part := range asked {
		found := candidates(names, part)
		switch {
		case len(found) == 0 && strings.Contains(part, ","):
			return nil, fmt.Errorf("no key %s among %s; repeat --key for each part of a key", quote(part), listOf(names))
		case len(found) == 0:
			return nil, fmt.Errorf("no key %s among %s", quote(part), listOf(names))
		case slices.Contains(keys, found[0]):
			return nil, fmt.Errorf("--key names %s twice", quote(part))
		}
		if err := checkSingle(names, found); err != nil {
			return nil, err
		}
		keys = append(keys, found[0])
	}
	return keys, nil
}

func checkSingle(names []string, found []int) error {
	if len(found) == 1 {
		return nil
	}
	return fmt.Errorf("%s or %s could be the key; say which with --key", quote(names[found[0]]), quote(names[found[1]]))
}

// keyText spells a key as the worker and references do.
func keyText(value gjson.Result) (string, error) {
	if value.Type != gjson.String && value.Type != gjson.Number {
		return "", fmt.Errorf("the key must be text or a number, not %s", quote(value.Raw))
	}
	return dictschema.KeyOf(value), nil
}

func listOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return wire.Clip(strings.Join(quoted, ", "), 300)
}
