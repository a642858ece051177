package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// startBrowser starts a headless Chromium. Without one the test is skipped, unless RPDAG_REQUIRE_BROWSER=1.
func startBrowser(t *testing.T) context.Context {
	t.Helper()
	var program string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil && program == "" {
			program = path
		}
	}
	if program == "" {
		require.NotEqual(t, "1", os.Getenv("RPDAG_REQUIRE_BROWSER"), "RPDAG_REQUIRE_BROWSER is set, and there is no chromium on PATH")
		t.Skipf("%s needs chromium on PATH", t.Name())
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.WindowSize(1280, 900), chromedp.DisableGPU, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	require.NoError(t, chromedp.Do(browser))
	return browser
}

// A browserTab fails its test if a script throws or the content security policy refuses anything.
type browserTab struct {
	t    testing.TB
	ctx  context.Context
	base string
}

func openTab(r *rig.Rig, browser context.Context, path string) *browserTab {
	r.T.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				r.T.Errorf("the browser reports: %s", m)
			}
		}
	})
	r.T.Cleanup(func() {
		closeTab()
		listening.Wait()
	})
	tab := &browserTab{t: r.T, ctx: ctx, base: "http://" + r.HTTPAddr}
	tab.visit(path)
	return tab
}

// patience bounds a call, which a hung page would never answer.
func (tab *browserTab) patience() context.Context {
	ctx, cancel := context.WithTimeout(tab.ctx, testenv.Patience)
	tab.t.Cleanup(cancel)
	return ctx
}

func (tab *browserTab) do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.patience(), steps...))
}

// load does something that leads to another page, and waits for that page.
func (tab *browserTab) load(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	_, err := chromedp.RunResponse(tab.patience(), steps...)
	require.NoError(tab.t, err)
}

func (tab *browserTab) visit(path string) {
	tab.t.Helper()
	tab.do(chromedp.Navigate(tab.base + path))
}

func clickOn(selector string) chromedp.Action[chromedp.Void] {
	return chromedp.Click(chromedp.CSS(selector))
}

func typeInto(selector, keys string) chromedp.Action[chromedp.Void] {
	return chromedp.SendKeys(chromedp.CSS(selector), keys)
}

// press sends one key as a keyboard does, so that a shortcut can keep it from being typed.
func (tab *browserTab) press(key string) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.patience(), input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: key, Text: key})
	require.NoError(tab.t, err)
}

func (tab *browserTab) await(expression string, check func(value string) bool) {
	tab.t.Helper()
	testenv.Eventually(tab.t, func() error {
		value, err := chromedp.Run(tab.patience(), chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !check(value) {
			err = fmt.Errorf("%s is %q", expression, wire.Clip(value, 3000))
		}
		return err
	})
}

// holds waits until a JavaScript expression is true.
func (tab *browserTab) holds(expression string) {
	tab.t.Helper()
	tab.await(expression, func(value string) bool { return value == "true" })
}

// shows waits until the text that a reader sees in an element holds each of these.
func (tab *browserTab) shows(selector string, texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.await(visibleText(selector), func(value string) bool { return strings.Contains(value, text) })
	}
}

// hides waits until a reader no longer sees a text in an element.
func (tab *browserTab) hides(selector, text string) {
	tab.t.Helper()
	tab.await(visibleText(selector), func(value string) bool { return !strings.Contains(value, text) })
}

func visibleText(selector string) string {
	quoted, _ := json.Marshal(selector)
	return "document.querySelector(" + string(quoted) + ").innerText"
}
