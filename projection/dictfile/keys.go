package dictfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/rp-dag/rp-dag/client/wire"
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

// keyCandidates returns the indexes of the names that could be the key.
func keyCandidates(names []string, asked string) (indexes []int) {
	if exact := slices.Index(names, cmp.Or(asked, wire.FieldBusinessKey)); exact >= 0 {
		return []int{exact}
	}
	ranks := keyNames
	if asked != "" {
		ranks = [][]string{{fold(asked)}}
	}
	for _, rank := range ranks {
		for i, name := range names {
			if slices.Contains(rank, fold(name)) {
				indexes = append(indexes, i)
			}
		}
		if len(indexes) > 0 {
			break
		}
	}
	return indexes
}

// findKeyAndVersion returns their indexes among the names; that of the version may be -1.
func findKeyAndVersion(names []string, options ReadOptions) (key, version int, _ error) {
	keys := keyCandidates(names, options.Key)
	switch {
	case len(keys) > 1:
		return 0, 0, fmt.Errorf("%s or %s could be the key; say which with --key", quote(names[keys[0]]), quote(names[keys[1]]))
	case len(keys) == 0 && options.Key != "":
		return 0, 0, fmt.Errorf("no key %s among %s", quote(options.Key), listOf(names))
	case len(keys) == 0:
		return 0, 0, fmt.Errorf("none of %s is called key, code or id; name the key with --key", listOf(names))
	case options.Version == "":
		return keys[0], slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, versionColumn) }), nil
	}
	versions := keyCandidates(names, options.Version)
	if len(versions) != 1 {
		return 0, 0, fmt.Errorf("no single version %s among %s", quote(options.Version), listOf(names))
	}
	return keys[0], versions[0], nil
}

func listOf(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return wire.Clip(strings.Join(quoted, ", "), 300)
}
