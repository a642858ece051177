package projection

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// misfitTime bounds how long a new definition keeps the feed busy with looking for misfits. They are
// only reported, so a search that ends sooner on a slower machine stores nothing different.
const misfitTime = 3 * time.Second

func (ed *edit) define(m *consumer.Message, req wire.DefineRequest) (outcome wire.DefineOutcome, err error) {
	if err := req.Check(); err != nil {
		return outcome, err
	}
	schema, err := dictschema.Compile(req.Definition)
	if err != nil {
		return outcome, err
	}
	if err := ed.checkSeen(req); err != nil {
		return outcome, err
	}
	var found wire.MisfitSearch
	if old := ed.byName[req.ID()]; old != nil && !old.dropped() {
		found = ed.searchMisfits(old, breakageJudge(old.schema, schema), "", misfitTime)
	}
	c := changeOf(m, "", req.Attribution)
	if outcome, err = ed.setDefinition(schema, c); err != nil {
		return outcome, err
	}
	outcome.MisfitList, outcome.MisfitsPartial = found.MisfitList, found.NextAfter != ""
	if mistake := schema.CheckLabelField(); mistake != nil {
		outcome.Warning = mistake.Error()
	}
	if !outcome.Changed {
		return outcome, nil
	}
	outcome.ChangeID = c.ID
	return outcome, ed.forgetOld(ed.byName[req.ID()], m.Time)
}

// checkSeen refuses an edit of a definition that is no longer in force, since it would undo someone else's.
func (ed *edit) checkSeen(req wire.DefineRequest) error {
	if req.IfSeen == nil {
		return nil
	}
	d, err := ed.live(req.Bundle, req.Name)
	if err != nil {
		return err
	}
	// It was decoded from JSON.
	seen, _ := wire.Encode(req.IfSeen)
	if !wire.SameJSON(seen, []byte(d.definitionJSON())) {
		return wire.Errorf(wire.Conflict, "the definition of %s has changed since it was read, and stays as it is; try again", d.id)
	}
	return nil
}

// setDefinition puts a definition in force as part of a change, and starts the jobs that follow from it.
func (ed *edit) setDefinition(schema *dictschema.Schema, c wire.DictChange) (outcome wire.DefineOutcome, err error) {
	id := schema.Definition.ID()
	old := ed.byName[id]
	if old == nil {
		old = &dictionary{}
	}
	outcome = wire.DefineOutcome{Result: wire.Accepted, Created: old.dropped(), BackfillNeeded: old.BackfillNeeded}
	if !old.dropped() && reflect.DeepEqual(old.Definition, schema.Definition) {
		return outcome, nil
	}
	next, err := ed.nextState(old, schema)
	if err != nil {
		return outcome, err
	}
	hasRecords := readTally(ed.tx, next.Table).records > 0
	// Deletions that are still queued need the retired locales, so even an empty table gets its job.
	rewrite := slices.ContainsFunc(old.locales(), missingFrom(next.locales())) || hasRecords && invalidates(old, schema)
	adds := hasRecords && !rewrite && addsTo(old, schema)
	next.BackfillNeeded = next.projected() && (adds || old.BackfillNeeded)
	if err := ed.save(next); err != nil {
		return outcome, err
	}
	if err := ed.logDefinition(old, ed.byName[id], c); err != nil {
		return outcome, err
	}
	if rewrite {
		outcome.Job, err = ed.startPass(ed.byName[id], wire.JobRewrite)
	} else if adds {
		err = ed.outdatePass(ed.byName[id])
	}
	if err != nil {
		return outcome, err
	}
	outcome.Changed, outcome.BackfillNeeded = true, next.BackfillNeeded && !rewrite
	if err := ed.addLookups(id.Bundle); err != nil {
		return outcome, err
	}
	return outcome, ed.rewriteReferrers(old, ed.byName[id])
}

func (ed *edit) logDefinition(old, d *dictionary, c wire.DictChange) error {
	log := ed.openLog(d, c)
	if _, err := log.add(definitionKey, log.definition, old.definitionJSON(), d.definitionJSON()); err != nil {
		return err
	}
	return log.save()
}

func missingFrom(list []string) func(string) bool {
	return func(s string) bool { return !slices.Contains(list, s) }
}

// nextState keeps the table, and the index of every reference that still means the same.
func (ed *edit) nextState(old *dictionary, schema *dictschema.Schema) (next state, err error) {
	next = state{Definition: schema.Definition, Table: old.Table, Lookups: old.Lookups}
	for _, locale := range slices.Concat(old.RetiredLocales, old.locales()) {
		if !slices.Contains(next.locales(), locale) {
			next.RetiredLocales = append(next.RetiredLocales, locale)
		}
	}
	if old.dropped() {
		if next.Table, err = ed.nextOrdinal(); err != nil {
			return next, err
		}
	}
	if !next.projected() {
		return next, nil
	}
	next.Links = make([]ordinal, len(schema.References))
	for i, ref := range schema.References {
		if old.projected() {
			if at := findReference(old.schema, ref); at >= 0 {
				next.Links[i] = old.Links[at]
				continue
			}
		}
		if next.Links[i], err = ed.nextOrdinal(); err != nil {
			return next, err
		}
	}
	return next, nil
}

func findReference(in *dictschema.Schema, ref *dictschema.Reference) int {
	return slices.IndexFunc(in.References, func(other *dictschema.Reference) bool {
		return slices.Equal(other.Steps, ref.Steps) && other.Dictionary == ref.Dictionary && other.TargetField == ref.TargetField
	})
}

// lacksReferences reports whether b lacks a reference or a label that a has.
func lacksReferences(a, b *dictschema.Schema) bool {
	return slices.ContainsFunc(a.References, func(ref *dictschema.Reference) bool {
		at := findReference(b, ref)
		return at < 0 || ref.ResolveLabel && !b.References[at].ResolveLabel
	})
}

// invalidates reports whether the new definition makes a rendered record, or a set member, wrong.
func invalidates(old *dictionary, next *dictschema.Schema) bool {
	was, is := old.Definition, next.Definition
	return old.projected() && (was.DefaultLocale != is.DefaultLocale || *was.Fallback != *is.Fallback || was.Scope != is.Scope ||
		lacksReferences(old.schema, next) || !sameLocalized(old.schema.Root, next.Root))
}

// addsTo reports whether the new definition wants something in Valkey that the old one did not.
func addsTo(old *dictionary, next *dictschema.Schema) bool {
	return next.Definition.Projection &&
		(slices.ContainsFunc(next.Definition.Locales, missingFrom(old.locales())) || lacksReferences(next, old.schema))
}

func sameLocalized(a, b *dictschema.Field) bool {
	if !holdsLocalized(a) || !holdsLocalized(b) {
		return holdsLocalized(a) == holdsLocalized(b)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(a.Properties)), maps.Keys(b.Properties))
	slices.Sort(names)
	return a.Localized == b.Localized && sameLocalized(a.Items, b.Items) &&
		!slices.ContainsFunc(slices.Compact(names), func(name string) bool { return !sameLocalized(a.Properties[name], b.Properties[name]) })
}

// addLookups indexes every field of the bundle by which a label is asked for.
func (ed *edit) addLookups(bundle string) error {
	for _, d := range ed.all {
		for _, ref := range d.schema.References {
			if d.id.Bundle != bundle || !ref.ResolveLabel || ref.TargetField == "" {
				continue
			}
			if err := ed.addLookup(ed.byName[d.sibling(ref.Dictionary)], ref.TargetField); err != nil {
				return err
			}
		}
	}
	return nil
}

// addLookup starts a job that fills the new index. Each entry that the job adds relabels the records
// that refer to that value.
func (ed *edit) addLookup(target *dictionary, field string) error {
	if target == nil || target.dropped() || target.lookupOn(field) != 0 {
		return nil
	}
	index, err := ed.nextOrdinal()
	if err != nil {
		return err
	}
	next := target.state
	next.Lookups = append(slices.Clip(next.Lookups), lookup{index, field})
	if err := ed.save(next); err != nil {
		return err
	}
	return ed.rewriteUnlessEmpty(ed.byName[target.id])
}

// rewriteReferrers rewrites the dictionaries to which a target now gives other labels or misses.
func (ed *edit) rewriteReferrers(old, target *dictionary) error {
	was, is := old.Definition, target.Definition
	relabelled := was.LabelField != is.LabelField || was.DefaultLocale != is.DefaultLocale || target.dropped()
	relabelled = relabelled && readTally(ed.tx, old.Table).records > 0
	for _, l := range ed.linksTo[target.id] {
		hidden := target.hiddenFrom(l.from)
		if hidden != old.hiddenFrom(l.from) || relabelled && !hidden {
			if err := ed.rewriteUnlessEmpty(l.from); err != nil {
				return err
			}
		}
	}
	return nil
}

func (ed *edit) rewriteUnlessEmpty(d *dictionary) (err error) {
	if readTally(ed.tx, d.Table).records > 0 {
		_, err = ed.startPass(d, wire.JobRewrite)
	}
	return err
}
