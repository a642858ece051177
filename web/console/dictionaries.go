package console

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

const shownJobs = 5

type dictionariesPage struct {
	listPage[wire.Dictionary]
	Status wire.ProjectionStatus
}

func (c *Console) dictionaries(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListDictionaries, wire.ListDictionariesRequest{Paging: paging})
	if err != nil {
		return page{}, err
	}
	status, err := c.projectionStatus(r, func(wire.DictionaryID) bool { return true })
	data := dictionariesPage{listOf(r, paging, list), status}
	return page{template: "dictionaries", Title: "Dictionaries", Section: "dictionaries", Data: data, LiveURL: r.with()}, err
}

// projectionStatus keeps the sources, the parked keys, the running jobs and the latest others of the wanted dictionaries.
func (c *Console) projectionStatus(r *request, wanted func(wire.DictionaryID) bool) (wire.ProjectionStatus, error) {
	status, err := query.Ask(r.ctx, c.Table, wire.GetProjectionStatus, wire.Empty{})
	var jobs []wire.Job
	for _, job := range status.Jobs {
		if wanted(wire.DictionaryID{Bundle: job.Bundle, Dictionary: job.Dictionary}) && (job.State == wire.Running || len(jobs) < shownJobs) {
			jobs = append(jobs, job)
		}
	}
	status.Jobs = jobs
	status.Sources = slices.DeleteFunc(slices.Clone(status.Sources), func(s wire.SourceStatus) bool { return !wanted(s.DictionaryID) })
	status.Parked = slices.DeleteFunc(slices.Clone(status.Parked), func(key wire.ParkedKey) bool {
		return !wanted(wire.DictionaryID{Bundle: key.Bundle, Dictionary: key.Dictionary})
	})
	return status, err
}

type dictionaryPage struct {
	wire.Dictionary
	URL, Tab   string
	Status     wire.ProjectionStatus
	References []referenceRow
	Fallbacks  bool
	// Settled says that Valkey holds what the store would render now.
	Settled bool

	Records  *recordsView
	MissList listPage[wire.Miss]
}

type referenceRow struct {
	*dictschema.Reference
	// Shared names the other fields whose label the same annotation decides, through $ref.
	Shared string
}

func dictionaryURL(bundle, name string) string {
	return link("/dictionary", "bundle", bundle, "name", name)
}

func (c *Console) findDictionary(r *request) (wire.Dictionary, *dictschema.Schema, error) {
	bundle, name := r.get("bundle"), r.get("name")
	list, err := query.Ask(r.ctx, c.Table, wire.ListDictionaries, wire.ListDictionariesRequest{Bundle: bundle, Dictionary: name})
	if err != nil {
		return wire.Dictionary{}, nil, err
	}
	if bundle == "" || name == "" || len(list.Items) == 0 {
		return wire.Dictionary{}, nil, wire.Errorf(wire.NotFound, "There is no dictionary %q in the bundle %q.", name, bundle)
	}
	schema, err := dictschema.Compile(list.Items[0].Definition)
	return list.Items[0], schema, err
}

func (c *Console) dictionary(r *request) (page, error) {
	d, schema, err := c.findDictionary(r)
	if err != nil {
		return page{}, err
	}
	id := d.ID()
	data := &dictionaryPage{
		Dictionary: d, URL: r.with(), Tab: cmp.Or(r.get("tab"), "records"),
		References: referenceRows(schema), Fallbacks: d.Fallback == nil || *d.Fallback,
	}
	if data.Status, err = c.projectionStatus(r, func(other wire.DictionaryID) bool { return other == id }); err != nil {
		return page{}, err
	}
	data.Settled = data.Status.Dirty == 0 && !d.BackfillNeeded
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	switch data.Tab {
	case "records":
		data.Records, err = c.records(r, schema, paging)
	case "misses":
		var misses wire.Page[wire.Miss]
		misses, err = query.Ask(r.ctx, c.Table, wire.ListMisses, wire.ListMissesRequest{Paging: paging, Bundle: d.Bundle, Dictionary: d.Name})
		data.MissList = listOf(r, paging, misses)
	}
	return page{template: "dictionary", Title: id.String(), Section: "dictionaries", Data: data, LiveURL: data.URL}, err
}

func referenceRows(schema *dictschema.Schema) (rows []referenceRow) {
	for _, ref := range schema.References {
		var shared []string
		for _, other := range schema.References {
			if other != ref && other.Pointer == ref.Pointer {
				shared = append(shared, other.Path)
			}
		}
		rows = append(rows, referenceRow{ref, strings.Join(shared, ", ")})
	}
	return rows
}

// resolveLabel changes one annotation of the definition that is in force now, not of the one that the page showed.
// It is refused if another definition reaches the worker first.
func (c *Console) resolveLabel(r *request) (page, error) {
	d, schema, err := c.findDictionary(r)
	if err != nil {
		return page{}, err
	}
	i := slices.IndexFunc(schema.References, func(ref *dictschema.Reference) bool { return ref.Path == r.get("field") })
	if i < 0 {
		return page{}, wire.Errorf(wire.Conflict, "The field %q of %s is no longer a reference.", r.get("field"), d.Name)
	}
	path := append(dictschema.PointerSteps(schema.References[i].Pointer), dictschema.KeywordResolveLabel)
	req := wire.DefineRequest{Definition: d.Definition, IfSeen: &d.Definition, Attribution: wire.Attribution{Actor: actor}}
	req.Schema = json.RawMessage(withMember(gjson.ParseBytes(d.Schema), path, strconv.FormatBool(r.get("resolve") != "")))
	back := localOr(r.get("back"), dictionaryURL(d.Bundle, d.Name))
	return submit(c, r, wire.DefineDictionary, req, back, "label")
}

// withMember returns a document with the value at a path set. All else keeps its order and its digits.
func withMember(document gjson.Result, path []string, value string) string {
	if len(path) == 0 {
		return value
	}
	var parts []string
	found := false
	document.ForEach(func(key, member gjson.Result) bool {
		part := member.Raw
		if key.String() == path[0] {
			part, found = withMember(member, path[1:], value), true
		}
		if document.IsObject() {
			part = key.Raw + ":" + part
		}
		parts = append(parts, part)
		return true
	})
	if document.IsArray() {
		return "[" + strings.Join(parts, ",") + "]"
	}
	if !found {
		parts = append(parts, string(wire.AppendJSONString(nil, path[0]))+":"+value)
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func (c *Console) backfill(r *request) (page, error) {
	job := wire.BackfillRequest{Bundle: r.get("bundle"), Dictionary: r.get("name")}
	return submit(c, r, wire.Backfill, job, localOr(r.get("back"), dictionaryURL(job.Bundle, job.Dictionary)), "backfill")
}
