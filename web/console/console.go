// Package console is the operator's pages: html/template, one stylesheet and one script, all embedded.
// It reads through the query table and writes through the streams, like any other caller.
package console

import (
	"bytes"
	"cmp"
	"fmt"
	"html/template"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// Config is what the console shows and changes.
type Config struct {
	Table  *query.Table
	Outbox *outbox.Outbox
	Gate   *access.Gate
	// Client does what takes many messages: an erasure, an import.
	Client *client.Client
	// Problems are those of this worker, which every page shows.
	Problems func() []wire.Problem
}

// A Console is the handler of every path outside the API.
type Console struct {
	Config
	*http.ServeMux
	log       analysis.Source
	templates map[string]func() *template.Template
	live      liveViews
	// wholeTrees bounds the requests that hold whole trees or entries in memory.
	wholeTrees *semaphore.Weighted
	// savingTrigger makes one step of checking an edit against the queued ones and queueing it.
	savingTrigger sync.Mutex
	uploads       uploads
	// importing lets one file be read at a time, since a workbook unpacks to many times its size.
	importing *semaphore.Weighted
}

// New returns a Console. Tell it of changes with Changed.
func New(config Config) *Console {
	c := &Console{
		Config: config, ServeMux: http.NewServeMux(), log: api.LogSource(config.Table),
		templates: pageTemplates(), live: liveViews{views: map[liveKey]*liveView{}}, wholeTrees: semaphore.NewWeighted(2),
		importing: semaphore.NewWeighted(1),
	}
	c.HandleFunc("GET /static/{file}", serveStatic)
	c.HandleFunc("GET /signin", c.showSignIn)
	c.HandleFunc("POST /signin", c.signIn)
	c.HandleFunc("POST /signout", c.signOut)

	c.show("GET /{$}", c.overview)
	c.show("GET /rejects", c.rejects)
	c.show("GET /runs", c.runs)
	c.handle("GET /fixed-runs", access.Reader, c.fixedRuns)
	c.show("GET /runs/{id...}", c.run)
	c.show("GET /run", c.run)
	c.show("GET /payload", c.payload)
	c.handle("GET /entry", access.Reader, c.downloadEntry)
	c.show("GET /compare", c.compare)
	c.show("GET /failures", c.failures)
	c.show("GET /trend", c.trend)
	c.show("GET /erasures", c.erasures)
	c.show("GET /erase", c.previewErasure)
	c.act("POST /erase", c.erase)

	c.show("GET /triggers", c.triggers)
	c.show("GET /triggers/history", c.triggerHistory)
	c.show("GET /triggers/new", c.newTrigger)
	c.show("GET /trigger", c.trigger)
	c.show("GET /trigger/params", c.revealParams)
	c.act("POST /triggers/new", c.createTrigger)
	c.act("POST /trigger", c.updateTrigger)
	c.act("POST /trigger/switch", c.switchInList)
	c.act("POST /triggers/dismiss", c.dismissRefusal)
	c.act("POST /trigger/delete", c.deleteTrigger)

	c.show("GET /runtimes", c.runtimes)
	c.show("GET /firings", c.firings)
	c.show("GET /firing", c.firing)
	c.handle("GET /rerun", access.Reader, c.firingOfRun)
	c.act("POST /firings/retry", c.retryFirings)
	c.act("POST /firing", c.actOnFiring)

	c.show("GET /dictionaries", c.dictionaries)
	c.show("GET /dictionary", c.dictionary)
	c.act("POST /dictionary/labels", c.resolveLabel)
	c.act("POST /dictionary/backfill", c.backfill)
	c.show("GET /dictionary/history", c.dictionaryHistory)
	c.show("GET /dictionary/revert", c.previewRevert)
	c.act("POST /dictionary/revert", c.revert)
	c.show("GET /dictionary/import", func(r *request) (page, error) { return c.importFile(r, false) })
	c.act("POST /dictionary/import", func(r *request) (page, error) { return c.importFile(r, true) })
	c.act("POST /dictionary/upload", c.uploadFile)

	c.show("/", func(r *request) (page, error) {
		return page{}, wire.Errorf(wire.NotFound, "There is no page at %s.", r.URL.Path)
	})
	return c
}

// A page is a template and what to fill it with.
type page struct {
	template       string
	Title, Section string
	Data           any
	// LiveURL is where the browser keeps fetching the page's live parts from, if it has any.
	LiveURL string
	// Notice says what was just done.
	Notice string
	// failure is why a form is shown again, or why there is no page.
	failure error
	// Problems, if set, are shown in place of this worker's own.
	Problems []wire.Problem
	// redirect is where to send the browser instead.
	redirect string
}

// A frame is a page and what the layout shows around it.
type frame struct {
	page
	SignedIn, CanWrite, CanSignOut bool
	Failure                        string
	NotReady                       bool
}

type view func(*request) (page, error)

// handle routes to fn once the caller has the role. Its error becomes a page.
func (c *Console) handle(pattern string, role access.Role, fn func(http.ResponseWriter, *request) error) {
	c.HandleFunc(pattern, func(w http.ResponseWriter, raw *http.Request) {
		r := &request{Request: raw, ctx: raw.Context(), now: time.Now()}
		err := access.Require(r.ctx, role)
		if err == nil {
			if err = r.ParseForm(); err != nil {
				err = api.BodyError(err)
			}
		}
		if err == nil {
			err = fn(w, r)
		}
		if err != nil {
			c.render(r, errorPage(r, err)).write(w)
		}
	})
}

// show routes to a page that only reads.
func (c *Console) show(pattern string, v view) {
	c.handle(pattern, access.Reader, func(w http.ResponseWriter, r *request) error {
		if r.isRefresh() {
			c.live.serve(w, r, func(r *request) rendering { return c.render(r, pageOf(r, v)) })
			return nil
		}
		p := pageOf(r, v)
		c.live.forget(r, p.LiveURL)
		c.render(r, p).write(w)
		return nil
	})
}

// act routes to a form's action.
func (c *Console) act(pattern string, v view) {
	c.handle(pattern, access.Writer, func(w http.ResponseWriter, r *request) error {
		if p := pageOf(r, v); p.redirect != "" {
			http.Redirect(w, r.Request, p.redirect, http.StatusSeeOther)
		} else {
			c.render(r, p).write(w)
		}
		return nil
	})
}

func pageOf(r *request, v view) page {
	p, err := v(r)
	if err != nil {
		return errorPage(r, err)
	}
	return p
}

var errorTitles = map[wire.Code]string{
	wire.BadRequest:  "That request does not work",
	wire.NotFound:    "Nothing here",
	wire.Conflict:    "Someone else was quicker",
	wire.TooLarge:    "Too large to show",
	wire.Unavailable: "Not available right now",
	wire.Internal:    "Something went wrong",
	access.Forbidden: "Not allowed",
}

func errorPage(r *request, err error) page {
	failure := wire.AsError(err)
	if failure.Code == access.Unauthorized {
		return signInPage(r.Request)
	}
	return page{template: "error", Title: errorTitles[failure.Code], Data: failure, failure: failure}
}

// A rendering is a finished response.
type rendering struct {
	status int
	body   []byte
}

func (c *Console) render(r *request, p page) rendering {
	role, status := access.RoleOf(r.ctx), http.StatusOK
	f := frame{page: p, SignedIn: role >= access.Reader, CanWrite: r.canWrite(), CanSignOut: c.Gate.Required()}
	if f.SignedIn {
		f.Notice = cmp.Or(f.Notice, notices[r.get(noticeParameter)])
		if f.Problems == nil {
			f.Problems = c.Problems()
		}
		f.NotReady = health.Unready(f.Problems) != nil
	}
	if p.failure != nil {
		f.Failure, status = p.failure.Error(), api.StatusOf(p.failure)
	}
	body := bytes.NewBuffer(make([]byte, 0, 32<<10))
	if err := c.templates[p.template]().Execute(body, &f); err != nil {
		return rendering{http.StatusInternalServerError, fmt.Appendf(nil, "<pre>%s</pre>", template.HTMLEscapeString(err.Error()))}
	}
	return rendering{status, body.Bytes()}
}

func (out rendering) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(out.body)))
	w.WriteHeader(out.status)
	_, _ = w.Write(out.body)
}
