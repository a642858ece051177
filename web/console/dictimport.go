package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictfile"
	"github.com/rp-dag/rp-dag/web/access"
)

const shownNotes = 20

type importPage struct {
	dictionaryFrame
	MaxBytes int
	// Upload is the id of the file that was uploaded, if one was.
	Upload, File string
	How          importForm
	importResult
	Diffs []recordDiff
	Form  confirmation
}

// An importResult is what an import did, or in a dry run would do.
type importResult struct {
	Report dictfile.Report
	Notes  []string
	// Error is why the file as a whole was refused, or why the import broke off.
	Error string
	// Erases says that the refusal can be answered by merging or replacing.
	Erases bool
	Sent   bool
}

// Deleting counts the records that the file lacks, whether or not their deletion needs leave.
func (res importResult) Deleting() int { return res.Report.Pruned + res.Report.PruneRefused }

// Unlisted counts the differences beyond those of the report.
func (res importResult) Unlisted() int {
	return res.Report.Changed + res.Deleting() - len(res.Report.Differences)
}

func (p *importPage) page(failure error) page {
	return page{template: "import", Title: "Import into " + p.ID().String(), Section: "dictionaries", Data: p, failure: failure}
}

func (c *Console) newImportPage(r *request) (*importPage, error) {
	if err := access.Require(r.ctx, access.Writer); err != nil {
		return nil, err
	}
	d, _, err := c.findDictionary(r)
	return &importPage{dictionaryFrame: dictionaryFrame{d}, MaxBytes: maxUploadBytes, How: readImportForm(r)}, err
}

func (c *Console) uploadFile(r *request) (page, error) {
	data, err := c.newImportPage(r)
	if err != nil {
		return page{}, err
	}
	file, err := readUpload(r.Request, data.ID())
	if err != nil {
		return data.page(err), nil
	}
	c.uploads.keep(file)
	return page{redirect: data.URL("import", "upload", file.id)}, nil
}

// importFile shows the form for a file, then what the file would change, and after a POST what it did.
func (c *Console) importFile(r *request, confirmed bool) (page, error) {
	data, err := c.newImportPage(r)
	if err != nil {
		return page{}, err
	}
	if r.get("upload") == "" {
		return data.page(nil), nil
	}
	file, err := c.uploads.find(r.get("upload"), data.ID())
	if err != nil {
		return data.page(err), nil
	}
	data.Upload, data.File = file.id, file.name
	if err := c.importing.Acquire(r.ctx, 1); err != nil {
		return page{}, err
	}
	defer c.importing.Release(1)

	if file.imported == nil {
		options := c.previewImport(r, data, file)
		if !confirmed {
			return data.page(nil), nil
		}
		if err := data.checkConfirmation(r); err != nil {
			return data.page(err), nil
		}
		options.AllowDelete, options.By = data.Deleting(), r.attribution()
		// A browser that leaves must not stop it halfway.
		result := c.runImport(context.WithoutCancel(r.ctx), data.Dictionary, file, options)
		file.imported, file.content = &result, nil
	}
	if confirmed {
		return page{redirect: r.with()}, nil
	}
	data.importResult = *file.imported
	return data.page(nil), nil
}

// previewImport fills the page from a dry run, and returns the options for the real one.
func (c *Console) previewImport(r *request, data *importPage, file *upload) dictfile.ImportOptions {
	options, err := data.How.options()
	if err != nil {
		data.Error = err.Error()
		return options
	}
	dry := options
	dry.DryRun = true
	data.importResult = c.runImport(r.ctx, data.Dictionary, file, dry)
	data.Form = r.confirmation(r.with(), digest(data.Report))
	for _, d := range data.Report.Differences {
		diff := data.newRecordDiff(d.Key, string(d.Action), d.Fields)
		diff.Note = "Not in the file"
		if d.Line > 0 {
			diff.Note = fmt.Sprint("Line ", d.Line)
		}
		data.Diffs = append(data.Diffs, diff)
	}
	return options
}

func (p *importPage) checkConfirmation(r *request) error {
	switch {
	case p.Error != "":
		return wire.Errorf(wire.BadRequest, "the file cannot be imported as things are")
	case r.get("seen") != p.Form.Seen:
		return wire.Errorf(wire.Conflict, "the dictionary has changed since you were shown the differences. These are the new ones")
	case p.Report.PruneRefused > 0 && r.get("allowDelete") == "":
		return wire.Errorf(wire.BadRequest, "tick the box to allow the deletion of %s", plural(p.Deleting(), "record", "records"))
	}
	return r.attribution().Check()
}

func (c *Console) runImport(ctx context.Context, d wire.Dictionary, file *upload, options dictfile.ImportOptions) (result importResult) {
	options.Note = func(text string) {
		if len(result.Notes) < shownNotes {
			result.Notes = append(result.Notes, text)
		}
	}
	report, err := dictfile.Import(ctx, c.Client, d, bytes.NewReader(file.content), options)
	result.Report, result.Sent = report, !options.DryRun
	_, result.Erases = errors.AsType[*dictfile.EraseRefusal](err)
	_, needsLeave := errors.AsType[*dictfile.PruneRefusal](err)
	// The preview asks for that leave.
	if err != nil && (result.Sent || !needsLeave) {
		result.Error = err.Error()
	}
	return result
}
