package console

import (
	"slices"
	"strings"
	"unicode"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/textfold"
)

// A runQuery is what the form and its search were read as.
type runQuery struct {
	present.RunSelection
	// Words must each be a whole word of a run, and Text a part of one of its fields.
	Words []string
	Text  string
	// Status and Label were named in the search.
	Status, Label string
}

func (c *Console) listRuns(r *request, q runQuery, paging wire.Paging, cursor string) (wire.Page[wire.Run], error) {
	if q.Status != "" {
		q.States = []string{q.Status}
	}
	if q.Label != "" {
		q.Labels = append(slices.Clone(q.Labels), q.Label)
	}
	conditions, err := q.Filter()
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	if cursor != "" {
		paging.Offset = 0
	}
	return c.log.List(r.ctx, wire.ListExecutionsRequest{
		Paging: paging, Filter: conditions, Words: strings.Join(q.Words, " "), Search: q.Text, Cursor: cursor,
	})
}

func wordsOf(text string) (words []string) {
	for word := range textfold.Words(textfold.Append(nil, []byte(text))) {
		words = append(words, string(word))
	}
	return words
}

// readings are the ways to take a search as words, the most telling first.
func readings(selection present.RunSelection, search string) (queries []runQuery) {
	terms := strings.Fields(search)
	var bases []runQuery
	if i := slices.IndexFunc(terms, isStatusWord); i >= 0 {
		status := wire.NormalState(strings.ToLower(terms[i]))
		if len(selection.States) == 0 || selection.States[0] == status {
			rest := strings.Join(slices.Delete(terms, i, i+1), " ")
			bases = append(bases, runQuery{RunSelection: selection, Status: status, Words: wordsOf(rest)})
		}
	}
	bases = append(bases, runQuery{RunSelection: selection, Words: wordsOf(search)})
	// In "order 55" the number is a word, while the name may be a part of one, such as orderId.
	base := bases[0]
	names := slices.DeleteFunc(slices.Clone(base.Words), hasDigit)
	if len(names) == 1 && len(base.Words) > 1 {
		base.Words, base.Text = without(base.Words, names), names[0]
		return append(bases, base)
	}
	return bases
}

func isStatusWord(term string) bool {
	state := wire.NormalState(strings.ToLower(term))
	return state != wire.Unknown && slices.Contains(present.SelectableStates, state)
}

func hasDigit(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) }

func without(words, others []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return slices.Contains(others, word) })
}

// readSearch returns the first reading that finds runs, and the newest of them.
func (c *Console) readSearch(r *request, selection present.RunSelection, search string) (q runQuery, found wire.Page[wire.Run], err error) {
	all := readings(selection, search)
	for _, q = range all {
		found, err = c.listRuns(r, q, wire.Paging{Limit: new(runsPerPage)}, "")
		if err != nil || len(found.Items) > 0 || found.Partial {
			return q, found, err
		}
	}
	return all[0], found, nil
}

// withLabel narrows a query to a label that its words spell, if some run has one. The runs that the words
// have found give the label in its own letter case. Where they are too many to include it, the search does.
func (c *Console) withLabel(r *request, q runQuery, found wire.Page[wire.Run], search string) (runQuery, error) {
	label := spelledLabel(found.Items, q.Words)
	for _, guess := range guessLabels(search) {
		if label != "" || found.NextCursor == "" {
			break
		}
		try := q
		try.Label = guess
		page, err := c.listRuns(r, try, wire.Paging{Limit: new(1)}, "")
		if err != nil {
			return q, err
		}
		label = spelledLabel(page.Items, q.Words)
	}
	if label != "" {
		q.Label, q.Words = label, without(q.Words, wordsOf(label))
	}
	return q, nil
}

// spelledLabel returns the longest label of these runs whose name and value are both among the words.
func spelledLabel(runs []wire.Run, words []string) (label string) {
	longest := 0
	for _, run := range runs {
		for _, name := range sortedKeys(run.Labels) {
			inName, inValue := wordsOf(name), wordsOf(run.Labels[name])
			spelled := slices.Concat(inName, inValue)
			isWhole := len(inName) > 0 && len(inValue) > 0 && !strings.Contains(name, "=") && len(without(spelled, words)) == 0
			if isWhole && len(spelled) > longest {
				label, longest = name+"="+run.Labels[name], len(spelled)
			}
		}
	}
	return label
}

// guessLabels takes the first term, and then the last, for the name of a label whose value is the rest.
func guessLabels(search string) []string {
	terms := strings.FieldsFunc(search, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune("=:#", c) })
	terms = slices.DeleteFunc(terms, isStatusWord)
	if len(terms) < 2 {
		return nil
	}
	last := len(terms) - 1
	return slices.Compact([]string{
		terms[0] + "=" + strings.Join(terms[1:], " "),
		strings.ToLower(terms[0]) + "=" + strings.Join(terms[1:], " "),
		strings.ToLower(terms[last]) + "=" + strings.Join(terms[:last], " "),
	})
}
