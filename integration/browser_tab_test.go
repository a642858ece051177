package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// findBrowser returns the first of these programs. Without one the test is skipped, unless RPDAG_REQUIRE_BROWSER=1.
func findBrowser(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	require.NotEqual(t, "1", os.Getenv("RPDAG_REQUIRE_BROWSER"), "RPDAG_REQUIRE_BROWSER is set, and there is no %s on PATH", names[0])
	t.Skipf("%s needs %s on PATH", t.Name(), names[0])
	return ""
}

const enter = "\r"

// A tabDriver is the little that a test needs of a browser, so that it can run in several.
type tabDriver interface {
	navigate(url string) error
	// evaluate runs JavaScript that gives a string.
	evaluate(expression string) (string, error)
	// sendKeys types as a keyboard does.
	sendKeys(keys string) error
}

// A tabOpener opens a page of a worker in some browser.
type tabOpener func(r *rig.Rig, path string) *anyTab

// An anyTab is a tab of any browser, used by keyboard.
type anyTab struct {
	t      testing.TB
	base   string
	driver tabDriver
}

func (tab *anyTab) visit(path string) {
	tab.t.Helper()
	require.NoError(tab.t, tab.driver.navigate(tab.base+path))
}

// run runs JavaScript statements.
func (tab *anyTab) run(statements string) {
	tab.t.Helper()
	_, err := tab.driver.evaluate("{" + statements + `}; ""`)
	require.NoError(tab.t, err)
}

// keys types into an element, in place of any text that it holds.
func (tab *anyTab) keys(selector, keys string) {
	tab.t.Helper()
	tab.run("const e = " + element(selector) + "; e.focus(); e.select?.()")
	require.NoError(tab.t, tab.driver.sendKeys(keys))
}

// leave does something that leads to another page, and waits for that page.
func (tab *anyTab) leave(act func()) {
	tab.t.Helper()
	tab.run("window.left = true")
	act()
	tab.holds(`!window.left && document.readyState === "complete"`)
}

// submit is keys that lead to another page.
func (tab *anyTab) submit(selector, keys string) {
	tab.t.Helper()
	tab.leave(func() { tab.keys(selector, keys) })
}

func (tab *anyTab) back() {
	tab.t.Helper()
	tab.leave(func() { tab.run("setTimeout(() => history.back())") })
}

func (tab *anyTab) await(expression string, check func(value string) bool) {
	tab.t.Helper()
	testenv.Eventually(tab.t, func() error {
		value, err := tab.driver.evaluate("String(" + expression + ")")
		if err == nil && !check(value) {
			err = fmt.Errorf("%s is %q", expression, wire.Clip(value, 3000))
		}
		return err
	})
}

// holds waits until a JavaScript expression is true.
func (tab *anyTab) holds(expression string) {
	tab.t.Helper()
	tab.is(expression, "true")
}

// is waits until a JavaScript expression has a value.
func (tab *anyTab) is(expression, want string) {
	tab.t.Helper()
	tab.await(expression, func(value string) bool { return value == want })
}

// shows waits until the text that a reader sees in an element holds each of these.
func (tab *anyTab) shows(selector string, texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.await(element(selector)+".innerText", func(value string) bool { return strings.Contains(value, text) })
	}
}

// hides waits until a reader no longer sees a text in an element.
func (tab *anyTab) hides(selector, text string) {
	tab.t.Helper()
	tab.await(element(selector)+".innerText", func(value string) bool { return !strings.Contains(value, text) })
}

// inSight waits until the top of an element is within the window.
func (tab *anyTab) inSight(selector string) {
	tab.t.Helper()
	tab.holds("(top => top > -1 && top < innerHeight - 10)(" + element(selector) + ".getBoundingClientRect().top)")
}

func element(selector string) string { return "document.querySelector(" + jsText(selector) + ")" }

func jsText(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}
