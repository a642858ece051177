package console

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/version"
)

//go:embed templates static
var assets embed.FS

// pageTemplates pairs each page with the layout and the shared parts, when it is first asked for. All of them
// together are over 100,000 objects, which every garbage collection would have to visit.
func pageTemplates() map[string]func() *template.Template {
	shared := sync.OnceValue(parseShared)
	pages := map[string]func() *template.Template{}
	files, _ := fs.Glob(assets, "templates/pages/*.html")
	for _, file := range files {
		pages[strings.TrimSuffix(path.Base(file), ".html")] = sync.OnceValue(func() *template.Template {
			return template.Must(template.Must(shared().Clone()).ParseFS(assets, file))
		})
	}
	return pages
}

func parseShared() *template.Template {
	return template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"static": staticURL, "version": version.String, "link": link, "runURL": runURL, "dictionaryURL": dictionaryURL,
		"icon": icon, "badge": badge, "ago": ago, "utc": utc, "json": formatJSON, "source": formatSource,
		"foldError": foldError, "summary": summary, "exact": exact, "hasMask": hasMask, "moment": present.Moment,
		"errorGist": errorGist, "sourceState": present.SourceState, "firingOf": wire.FiringOf,
		"count": count, "plural": plural, "size": size, "duration": present.Duration, "millis": millis, "percent": percent,
	}).ParseFS(assets, "templates/*.html"))
}

// staticVersion changes with any static file, so that browsers may keep them for good.
var staticVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	files, _ := fs.Glob(assets, "static/*")
	for _, file := range files {
		content, _ := assets.ReadFile(file)
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

func staticURL(file string) string { return "/static/" + file + "?v=" + staticVersion() }

// serveStatic needs no token: the sign-in page uses these files, and they hold no data.
func serveStatic(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	http.ServeFileFS(w, r, assets, "static/"+r.PathValue("file"))
}
