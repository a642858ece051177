package textfold

import (
	"bytes"
	"slices"
)

// Terms are what someone typed into a search box, folded and parted at spaces.
type Terms [][]byte

// TermsOf reads a search. One without terms is in everything.
func TermsOf(search string) Terms { return bytes.Fields(Append(nil, []byte(search))) }

// AllIn reports whether each term is a part of one of the texts.
func (terms Terms) AllIn(texts ...string) bool {
	if len(terms) == 0 {
		return true
	}
	var folded []byte
	for _, text := range texts {
		folded = append(Append(folded, []byte(text)), ' ')
	}
	return !slices.ContainsFunc(terms, func(term []byte) bool { return !bytes.Contains(folded, term) })
}
