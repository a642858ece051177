package integration

import (
	"context"
	"os"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// startBrowser starts a headless Chromium.
func startBrowser(t *testing.T) context.Context {
	t.Helper()
	program := findBrowser(t, "chromium", "chromium-browser", "google-chrome")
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

// A browserTab is a tab of Chromium. It fails its test if a script throws or the content security policy refuses anything.
type browserTab struct {
	*anyTab
	ctx context.Context
}

func openTab(r *rig.Rig, browser context.Context, path string) *browserTab { //nolint:revive // The context is chromedp's handle of the browser.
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
	tab := &browserTab{ctx: ctx}
	tab.anyTab = &anyTab{t: r.T, base: "http://" + r.HTTPAddr, driver: tab}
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

func (tab *browserTab) navigate(url string) error {
	return chromedp.Do(tab.patience(), chromedp.Navigate(url))
}

func (tab *browserTab) evaluate(expression string) (string, error) {
	return chromedp.Run(tab.patience(), chromedp.Evaluate[string](expression))
}

func (tab *browserTab) sendKeys(keys string) error {
	return chromedp.Do(tab.patience(), chromedp.KeyEvent(keys))
}
