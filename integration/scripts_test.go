package integration

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rp-dag/rp-dag/integration/rig"
)

var shopEntries = rig.RepoPath("integration", "testdata", "scripts", "shop.entries")

// TestScripts runs each file of testdata/scripts with a rig of its own. The README there lists the commands.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:                filepath.Join("testdata", "scripts"),
		Setup:              setUpScript,
		Cmds:               scriptCommands(),
		RequireUniqueNames: true,
		UpdateScripts:      os.Getenv("RPDAG_UPDATE_SCRIPTS") != "",
	})
}

type rigKey struct{}

func setUpScript(env *testscript.Env) error {
	env.Values[rigKey{}] = rig.New(env.T().(testing.TB))
	env.Setenv("SPACE", filepath.Clean(spaceFolder))
	env.Setenv("SHOP", shopEntries)
	return expandTemplates(env.WorkDir)
}

// expandTemplates writes each NAME.tmpl out as NAME, for files too large or too odd to be spelled out.
func expandTemplates(dir string) error {
	now := time.Now().UTC()
	functions := template.FuncMap{
		"repeat":  strings.Repeat,
		"add":     func(a, b int) int { return a + b },
		"daysAgo": func(days int) time.Time { return now.AddDate(0, 0, -days) },
	}
	paths, err := filepath.Glob(filepath.Join(dir, "*.tmpl"))
	if err != nil {
		return err
	}
	for _, path := range paths {
		parsed, err := template.New(filepath.Base(path)).Funcs(functions).ParseFiles(path)
		if err != nil {
			return err
		}
		var text strings.Builder
		if err := parsed.Execute(&text, nil); err != nil {
			return err
		}
		if err := os.WriteFile(strings.TrimSuffix(path, ".tmpl"), []byte(text.String()), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// parseEntries reads a log key, a space and a value from each line. A value in double quotes is a Go
// string, which can hold line breaks.
func parseEntries(text string) (entries []rig.Entry) {
	for line := range strings.Lines(text) {
		key, value, found := strings.Cut(strings.TrimSpace(line), " ")
		if strings.HasPrefix(value, `"`) {
			value = rig.Surely(strconv.Unquote(value))
		}
		if found {
			entries = append(entries, rig.Entry{Key: key, Value: value})
		}
	}
	return entries
}
